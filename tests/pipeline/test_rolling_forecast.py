import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.helpers import make_long_table

pytestmark = pytest.mark.usefixtures("without_report")
NAIVE = {"target": "y", "series": "id", "model": "naive"}
VALUES = np.random.default_rng(0).normal(100, 5, (3, 230))
DATA = make_long_table(VALUES)
DAY = DATA.groupby("id").cumcount()


@pytest.mark.parametrize("gap", [0, 2])
def test_new_rows_are_forecast_from_the_preceding_rows(gap, monkeypatch):
    monkeypatch.setattr("forecaster.pipeline.rolling_forecast.BLOCK_VALUES", 40)
    run = forecaster.train(NAIVE | {"gap": gap}, DATA[DAY < 200])
    table = forecaster.predict(run, DATA[DAY >= 190], rolling=True)
    assert table["actual"].tolist() == VALUES[:, 200:].ravel().tolist()
    assert table["forecast"].tolist() == pytest.approx(VALUES[:, 199 - gap : 229 - gap].ravel())


def test_stored_rows_and_unknown_series_can_be_evaluated():
    run = forecaster.train(NAIVE, DATA[DATA["id"] < 2])
    table = forecaster.predict(run, DATA[(DATA["id"] == 0) & DAY.between(50, 59)], rolling=True)
    assert table["forecast"].tolist() == pytest.approx(VALUES[0, 49:59])
    assert "optimistic" in table.attrs["notices"][-1]
    table = forecaster.predict(run, DATA[DATA["id"] == 2], rolling=True)
    assert table["forecast"].tolist() == pytest.approx(VALUES[2, :-1])
    for options in ({}, {"data": DATA, "horizon": 2}, {"data": DATA[:5], "wide": True}):
        with pytest.raises(InputError) as error:
            forecaster.predict(run, rolling=True, **options)
        assert error.value.code == "invalid_option"


def test_command_flags_the_values_outside_the_interval(run_cli):
    run = forecaster.train(NAIVE | {"model": "mean", "quantiles": [0.001, 0.999]}, DATA[DAY < 200])
    rows = DATA[DAY >= 200].reset_index(drop=True)
    rows.loc[[7, 40], "y"] = [0, 160]
    rows.to_csv("new.csv", index=False)
    assert run_cli("predict", "--run", run.path, "--data", "new.csv", "--rolling", "--out", "out.csv").code == 0
    assert np.flatnonzero(pd.read_csv("out.csv")["is_anomaly"]).tolist() == [7, 40]
