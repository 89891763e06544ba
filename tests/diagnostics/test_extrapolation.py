"""The `extrapolation` alert of train and update, and the notice of predict."""

import numpy as np
import pandas as pd
import pytest

import forecaster
from tests.helpers import make_long_table

CONFIG = {"target": "y", "series": "id", "horizon": 3, "model": "linear", "covariates": {"future": ["price", "flag"]}}

pytestmark = pytest.mark.usefixtures("without_report")


def make_price_table(last_price, row_count=100):
    """Series 0 has prices from 9 to 11, then `last_price`, and its first flag. Series 1 has 10 times those prices."""
    sales = np.random.default_rng(0).normal(100, 2, (2, 120))[:, :row_count]
    sales[:, -3:] = np.nan
    price = np.resize([9.0, 10, 11], row_count) * np.array([[1], [10]])
    flag = np.array([np.arange(row_count) == row_count - 1, np.arange(row_count) % 5 == 0], int)
    price[0, -1] = last_price
    return make_long_table(sales).assign(price=price.ravel(), flag=flag.ravel())


def read_extrapolation_alerts(run):
    alerts = pd.read_csv(run.path / "alerts.csv").query("kind == 'extrapolation'")
    return alerts[["series", "target", "time", "actual", "expected"]].to_numpy().tolist()


@pytest.mark.parametrize(("price", "limit"), [(13.2, 11), (5, 9)])
def test_train_reports_the_value_and_the_limit_of_its_series(price, limit):
    run = forecaster.train(CONFIG, make_price_table(price))
    assert read_extrapolation_alerts(run) == [[0, "price", "2021-04-13", price, limit]]


def test_update_and_predict_use_the_range_of_the_training_rows():
    run = forecaster.train(CONFIG, make_price_table(11.1))
    assert read_extrapolation_alerts(run) == []
    assert "training range" not in str(forecaster.predict(run).attrs["notices"])
    new_rows = make_price_table(20, row_count=105)
    notice = 'price of "0" is 20 at 2021-04-18, outside its training range of 9 to 11.'
    assert notice in " ".join(forecaster.predict(run, new_rows).attrs["notices"])
    assert read_extrapolation_alerts(forecaster.update(run, new_rows)) == [[0, "price", "2021-04-18", 20, 11]]
