"""Runs every Python block of the manual, given the names that it leaves to the reader."""

from functools import partial

import numpy as np
import pytest
import torch

import shmloader
from tests.docs.manual import PAGES, blocks
from tests.support import run_script
from tests.vision.pictures import make_folder

# These run in tests/frameworks, where their frameworks are installed.
ELSEWHERE = ("to_mxnet", "as_dataset")
# This one changes Accelerate for the rest of the process.
IN_ITS_OWN_PROCESS = "Accelerator"


def images(folder):
    make_folder(folder / "train")
    return {}


def time_series(folder):
    estimators = pytest.importorskip("gluonts.torch")
    import pandas as pd

    dates, sales = pd.date_range("2024-05-01", periods=1000, freq="h"), np.arange(1000.0)
    shops = [pd.DataFrame({"shop": shop, "date": dates, "sales": sales}) for shop in "ab"]
    pd.concat(shops).to_csv(folder / "sales.csv", index=False)
    brief = {"num_batches_per_epoch": 2, "trainer_kwargs": {"max_epochs": 1, "logger": False}}
    return {
        "pd": pd,
        "DeepAREstimator": partial(estimators.DeepAREstimator, **brief),
        "data": [{"start": pd.Period("2024", "h"), "target": sales.astype("f4")}],
    }


def streams(folder):
    return {"paths": range(8), "read_batches": lambda path: (np.full(2, path + n) for n in (0, 8))}


SET_UP = {
    "faster-datasets.md": images,
    "time-series.md": time_series,
    "ranks-and-streams.md": streams,
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)])
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "torch": torch, "shmloader": shmloader, "model": torch.nn.Linear(3, 2)}
    names["dataset"] = torch.utils.data.TensorDataset(torch.rand(100, 3), torch.arange(100))
    names |= SET_UP[page](tmp_path) if page in SET_UP else {}
    for block in blocks(page):
        if any(name in block for name in (*ELSEWHERE, IN_ITS_OWN_PROCESS)):
            continue
        exec(compile(block, page, "exec"), names)
        if "loader" in names:
            with names.pop("loader") as loader:
                assert sum(1 for _ in loader) == len(loader) > 0


def test_the_code_for_trainers_runs(tmp_path):
    pytest.importorskip("accelerate")
    (block,) = [each for each in blocks("getting-started.md") if IN_ITS_OWN_PROCESS in each]
    parts = ["import shmloader", "dataset = range(100)", block]
    assert run_script(tmp_path, "\n".join([*parts, "print(loader.stats()['batches'])"])) == "13"
