"""Libraries for forecasting. Each function imports its own.

darts and neuralforecast build their loaders inside `fit()`, so these take them from a real fit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bench.libraries.workload import Setting, Workload

CONTEXT, HORIZON = 96, 24
QUIET = {
    "accelerator": "cpu",
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
    "logger": False,
}


def table(series: int, length: int) -> Any:
    import pandas as pd

    steps = np.tile(np.arange(length), series)
    noise = np.random.default_rng(0).normal(size=steps.size)
    names = np.repeat(np.arange(series), length).astype(str)
    return pd.DataFrame({"unique_id": names, "ds": steps, "y": np.float32(np.sin(steps) + noise)})


def keep_loader(found: list[Any]) -> Any:
    """A callback that appends the loader that the model is trained from."""
    from pytorch_lightning.callbacks import LambdaCallback

    return LambdaCallback(on_train_start=lambda trainer, _: found.append(trainer.train_dataloader))


def pytorch_forecasting(setting: Setting) -> Workload:
    """`TimeSeriesDataSet.to_dataloader`."""
    from pytorch_forecasting import TimeSeriesDataSet

    dataset = TimeSeriesDataSet(
        table(4, CONTEXT + HORIZON + setting.count(512)),
        time_idx="ds",
        target="y",
        group_ids=["unique_id"],
        max_encoder_length=CONTEXT,
        max_prediction_length=HORIZON,
        time_varying_unknown_reals=["y"],
    )
    loader = dataset.to_dataloader(batch_size=64, num_workers=setting.workers)
    return Workload(loader, loader)


def fit_darts(setting: Setting, steps: int) -> tuple[Any, Any]:
    """The trained module and its loader."""
    from darts import TimeSeries
    from darts.models import DLinearModel

    frame = table(4, CONTEXT + HORIZON + setting.count(4096))
    series = [
        TimeSeries.from_values(rows["y"].to_numpy()) for _, rows in frame.groupby("unique_id")
    ]
    found: list[Any] = []
    trainer = {**QUIET, "limit_train_batches": steps, "callbacks": [keep_loader(found)]}
    model = DLinearModel(CONTEXT, HORIZON, batch_size=64, random_state=1, pl_trainer_kwargs=trainer)
    model.fit(series, epochs=1, dataloader_kwargs={"num_workers": setting.workers})
    return model.model, found[0]


def darts(setting: Setting) -> Workload:
    loader = fit_darts(setting, 1)[1]
    return Workload(loader, loader)


def fit_neuralforecast(setting: Setting, steps: int) -> tuple[Any, Any]:
    """The trained module and its loader."""
    from neuralforecast import NeuralForecast
    from neuralforecast.models import DLinear

    found: list[Any] = []
    model = DLinear(
        HORIZON,
        CONTEXT,
        max_steps=steps,
        dataloader_kwargs={"num_workers": setting.workers},
        callbacks=[keep_loader(found)],
        **QUIET,
    )
    forecaster = NeuralForecast([model], freq=1)
    forecaster.fit(table(setting.count(8192), 256))
    return forecaster.models[0], found[0]


def neuralforecast(setting: Setting) -> Workload:
    loader = fit_neuralforecast(setting, 1)[1]
    return Workload(loader, loader)
