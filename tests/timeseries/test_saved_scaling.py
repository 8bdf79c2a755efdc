"""A scaling that is saved in one process and used in another."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from shmloader import DataWarning
from shmloader.timeseries import Windows
from tests.timeseries.test_scaling import METHODS
from tests.timeseries.test_windows import listed

# Written by the first release with this format. Never write it again.
STORED = Path(__file__).with_name("scaling-v1.json")


def sales():
    columns = {"shop": [*"aaaabbbb"], "till": 1, "sky": ["rain", "sun"] * 4}
    return pd.DataFrame({**columns, "sold": [1, 1, 5, 5, 10, 30, 10, 30], "price": 2.5})


def windows_of(frame):
    return Windows(frame, 2, 1, id=["shop", "till"], target="sold", covariates="sky")


def test_the_stored_sample_opens():
    scaled = windows_of(sales()[4:]).scaled(fit=json.loads(STORED.read_text()))
    assert listed(scaled)[0] == ([[-1, 0], [1, 0]], [-1])
    assert scaled.unscale([[2.0]], [0]).item() == pytest.approx(40)
    assert windows_of(sales()).scaled().saved_scaling() == json.loads(STORED.read_text())


@pytest.mark.filterwarnings("ignore::shmloader.DataWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fit", [None, "window"])
def test_it_gives_the_same_bits_through_json_and_torch(method, fit):
    names = [np.int64(3), pd.Timestamp("2024"), ("a", 1), np.str_("é")]
    series = dict(zip(names, np.random.default_rng(0).normal(size=(4, 9, 2)), strict=True))
    series[3][:, 1] = np.nan
    scaled = Windows(series, 3, 2, missing="mask").scaled(method, fit=fit)
    saved, file = scaled.saved_scaling(), io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    reordered = Windows(dict(reversed(series.items())), 3, 2, missing="mask")
    for loaded in (
        json.loads(json.dumps(saved, allow_nan=False)),
        torch.load(file, weights_only=True),
    ):
        assert listed(reordered.scaled(fit=loaded).latest())[::-1] == listed(scaled.latest())
        assert reordered.scaled(method, fit=loaded).saved_scaling() == saved


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"method": "robust"}, "is 'robust', not 'standard'"),
        ({"method": "log"}, "damaged"),
        ({"centre": [[1.0]]}, "damaged"),
        ({"vocabulary": None}, "damaged"),
        ({"columns": ["price", "sold"]}, "fit has the channels"),
        ({"series": ["x", "y"]}, "give them the same ids"),
    ],
)
def test_one_that_does_not_fit_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        windows_of(sales()).scaled("standard", fit=json.loads(STORED.read_text()) | change)


def test_codes_cannot_change_their_meaning_unnoticed():
    train, sunny = windows_of(sales()).scaled(), sales().assign(sky="sun")
    saved = train.saved_scaling()
    with pytest.raises(ValueError, match="code 0 of column 'sky' is 'sun' here, but 'rain'"):
        windows_of(sunny).scaled(fit=saved)
    with pytest.raises(ValueError, match="code 0 of column 'sky'"):
        windows_of(sunny).scaled(fit=train.scaled(fit="window").saved_scaling())
    with pytest.warns(DataWarning, match="code 0 of column 'sky'"):
        windows_of(sunny).scaled(fit=train)
    sunny["sky"] = pd.Categorical(sunny["sky"], dict(saved["vocabulary"])["sky"])
    assert windows_of(sunny).scaled(fit=saved)[0][2]["future_covariates"].tolist() == [[1]]


def test_a_code_that_the_model_never_saw_is_refused():
    saved = windows_of(sales()).scaled().saved_scaling()
    with pytest.raises(ValueError, match="'sky' has 'wind', which has no code in fit"):
        windows_of(sales().assign(sky=["rain", "sun", "wind", "sun"] * 2)).scaled(fit=saved)


def test_categories_that_come_back_as_numbers_are_refused():
    served = sales().assign(sky=[10, 20] * 4)
    saved = windows_of(served.astype({"sky": "category"})).scaled().saved_scaling()
    with pytest.raises(ValueError, match="'sky' holds numbers here"):
        windows_of(served).scaled(fit=saved)
    served["sky"] = pd.Categorical(served["sky"], dict(saved["vocabulary"])["sky"])
    assert windows_of(served).scaled(fit=saved)[0][2]["past_covariates"].tolist() == [[0], [1]]


def test_columns_in_another_order_are_told_the_fitted_one():
    saved = windows_of(sales()).scaled().saved_scaling()
    with pytest.raises(ValueError, match=r"pass values=\['sold', 'price'\]"):
        windows_of(sales().iloc[:, ::-1]).scaled(fit=saved)
