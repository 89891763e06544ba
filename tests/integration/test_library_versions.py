"""Behaviour that can differ silently between the oldest and newest supported library versions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.config.sections import Read
from forecaster.ingestion.formats.dataframe import read_dataframe
from forecaster.storage import save_state, write_csv
from tests.helpers import make_weekly_series


def test_missing_strings_stay_missing():
    frame = pd.DataFrame({"id": ["nan", None, np.nan], "y": [1, 2, 3]})
    write_csv(frame, Path("table.csv"))
    assert Path("table.csv").read_text() == "id,y\nnan,1\n,2\n,3\n"
    assert read_dataframe(frame, Read()).get_column("id").to_pylist() == ["nan", None, None]


def test_years_outside_the_nanosecond_range_are_forecast():
    data = make_weekly_series(30).assign(date=[f"{year}-01-01" for year in range(1500, 1530)])
    assert forecaster.train({"target": "y", "model": "naive"}, data).forecast["time"].dt.year.tolist() == [1530]


def test_object_arrays_are_not_pickled_into_a_run():
    with pytest.raises(ValueError, match="pickle"):
        save_state(Path("state.npz"), {"values": np.array([{}, None])})
    assert not Path("state.npz").exists()
