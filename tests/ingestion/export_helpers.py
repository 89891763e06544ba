"""Synthetic exports with the columns `date`, `id` and `y`, and their expected steps by pandas."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecaster import InputError
from forecaster.config.load import validate_settings
from forecaster.config.merge_options import MergeOptions
from forecaster.ingestion.dataset import load_dataset
from forecaster.ingestion.incremental import merge_new_rows

DAY = pd.Timedelta(days=1)
MONDAY = pd.Timestamp("2025-03-03")
BASE_SETTINGS = {"target": "y", "time": "date", "series": "id", "model": "naive"}
DAILY = {"aggregate": "sum", "frequency": "D"}
WEEKLY = {"aggregate": "sum", "frequency": "W"}


def make_transactions(seed=0, weekday_count=7, has_clock=True, rates=(20, 8, 1), start="2024-11-04", end="2025-04-13"):
    """Return Poisson arrivals from 08:00 to 20:00, with one series per daily rate and a unique `line` number."""
    random = np.random.default_rng(seed)
    days = pd.date_range(start, end)
    days = days[days.day_of_week < weekday_count]
    rows = pd.concat(
        [pd.DataFrame({"date": days.repeat(random.poisson(rate, len(days))), "id": f"0{rate}"}) for rate in rates]
    )
    rows["date"] += pd.to_timedelta(random.integers(8 * 60, 20 * 60, len(rows)) * has_clock, "min").to_numpy()
    rows = rows.assign(y=random.integers(1, 4, len(rows))).sort_values("date", ignore_index=True, kind="stable")
    return rows.assign(line=rows.index)


def make_order(time, ids=("020",), quantity=2):
    return pd.DataFrame({"date": pd.Timestamp(time), "id": list(ids), "y": quantity, "line": -1 - np.arange(len(ids))})


def make_readings(start, end, interval="D", ids="a", value=1.0):
    times = pd.date_range(start, end, freq=interval)
    return pd.concat([pd.DataFrame({"date": times, "id": name, "y": value}) for name in ids], ignore_index=True)


def select_range(rows, start=None, stop=None):
    """Return the rows with `start <= date < stop`."""
    return rows[rows["date"].between(start or "1900-01-01", stop or "2100-01-01", inclusive="left")]


def load_rows(data, **settings):
    return load_dataset(validate_settings(BASE_SETTINGS | settings), data)


def merge_rows(dataset, *exports, **options):
    for export in filter(len, exports):
        dataset = merge_new_rows(dataset, export, MergeOptions(**options))
    return dataset


def merge_exports(exports, **settings):
    """Load the first of `exports`, and merge the others one by one."""
    return merge_rows(load_rows(exports[0], **settings), *exports[1:])


def load_directory(exports, **settings):
    """Write each of `exports` as a file of a new directory, and load it."""
    directory = Path(f"exports_{len([*Path().iterdir()])}")
    directory.mkdir()
    for index, export in enumerate(filter(len, exports)):
        export.to_csv(directory / f"{index:03}.csv", index=False)
    return load_rows(directory, **settings)


def set_source_row_limit(monkeypatch, row_count):
    """Set the number of source rows that are kept uncompacted, which is also the batch size."""
    for module in ("aggregation", "exports", "batches", "schema_inference"):
        monkeypatch.setattr(f"forecaster.ingestion.{module}.MIN_SOURCE_ROWS", row_count)


def get_steps(panel):
    """Return the first target with a column per series and a row per step that has a value."""
    columns = {}
    for index, name in enumerate(panel.ids):
        values = panel.targets[panel.offsets[index] : panel.offsets[index + 1], 0]
        times = panel.timeline.get_timestamps(panel.start_positions[index] + np.arange(len(values)))
        columns[name] = pd.Series(values, times.astype("M8[us]"))
    return pd.DataFrame(columns).dropna(how="all").sort_index().sort_index(axis=1)


def compute_steps(rows, frequency="D", aggregate="sum", absent="zero"):
    """Return the reference for `get_steps`. With `absent` "zero", zeros start at each series' first row."""
    periods = rows["date"].dt.to_period(frequency.removesuffix("S"))
    steps = rows.groupby([periods, "id"])["y"].agg(aggregate).unstack().astype(float)
    if absent == "zero":
        steps = steps.reindex(pd.period_range(periods.min(), periods.max()))
        steps = steps.fillna(0).where(steps.notna().cummax())
    return steps.set_axis(steps.index.start_time.as_unit("us")).rename_axis(index=None, columns=None)


def assert_steps_equal(panel, expected):
    actual = get_steps(panel)
    expected = expected.dropna(how="all")
    pd.testing.assert_frame_equal(actual, expected, check_freq=False, check_column_type=False, rtol=1e-9)


def assert_sums_equal(dataset, rows, frequency="D"):
    assert_steps_equal(dataset.panel, compute_steps(rows, frequency))


@contextmanager
def assert_refused(code, setting=None):
    with pytest.raises(InputError) as raised:
        yield raised
    assert (raised.value.code, raised.value.setting) == (code, setting)
