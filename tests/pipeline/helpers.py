"""Shared by the tests of `forecaster.pipeline`."""

from tests.helpers import train_job

INTERVAL_SETTINGS = {"quantiles": [0.1, 0.9]}


def predict_future(data, **settings):
    return train_job(data, **settings).split_forecasts["future"].forecast
