"""However a dataset is cut into exports, merging them gives the steps of the whole dataset or a refusal."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from tests.ingestion.export_helpers import (
    BASE_SETTINGS,
    DAY,
    assert_steps_equal,
    compute_steps,
    load_directory,
    make_readings,
    make_transactions,
    merge_exports,
    set_source_row_limit,
)

START = pd.Timestamp("2024-01-01")
END = pd.Timestamp("2024-06-30")
"""The range consists of whole weeks and whole months."""
SOURCE_KINDS = ["clock", "clock_key", "date", "date_key", "meter", "plain"]
FREQUENCIES = ["D", "W", "MS"]
CLEAN_PATTERNS = ["continuing", "overlapping"]
PATTERNS = [*CLEAN_PATTERNS, "intraday", "late", "shuffled"]


def make_source(kind, frequency, random):
    """Return the rows, their settings and the expected steps. Exports are cut by the column `booked`."""
    settings = {"frequency": frequency, "aggregate": "sum"}
    if kind in ("meter", "plain"):
        if kind == "meter":
            rows = make_readings(START, END + DAY * 0.99, "4h", "ab")
        else:
            interval = frequency.replace("W", "W-MON")
            rows = make_readings(START, pd.date_range(START, periods=182, freq=interval)[-1], interval, "ab")
            settings = {}
        rows = rows.assign(y=random.normal(50, 5, len(rows)).round(2), booked=rows["date"])
        return rows, settings, compute_steps(rows, frequency, absent="missing")
    rows = make_transactions(random.integers(1000), rates=(20, 8, 0.3), start=START, end=END)
    # Without a key, equal quantities on one date would be indistinguishable from a repeated row.
    rows = rows.assign(y=random.integers(1, 500, len(rows)), booked=rows["date"])
    if kind.startswith("date"):
        rows["date"] = rows["date"].dt.normalize()
    return rows, settings | ({"key": "line"} if kind.endswith("key") else {}), compute_steps(rows, frequency)


def split_rows(rows, pattern, random):
    """Cut the last third of `rows` into exports that together have every row.

    - "continuing": at midnight, without overlap.
    - "overlapping": as "continuing", but exports start up to 9 days early, and one is repeated.
    - "intraday": as "overlapping", at any business hour.
    - "late": as "continuing", but some rows arrive in the next export or in an export of their own.
    - "shuffled": as "overlapping", in a random order after the first export.
    """
    days = np.unique(rows["booked"].dt.normalize())
    edges = pd.DatetimeIndex(np.sort(random.choice(days[len(days) * 2 // 3 :], 3, replace=False)))
    if pattern == "intraday":
        edges += pd.to_timedelta(random.integers(11 * 60, 18 * 60, len(edges)), "min")
    exports = []
    for start, stop in pairwise([START, *edges, days[-1] + DAY]):
        if pattern not in ("continuing", "late"):
            start -= DAY * random.choice([0, 1, 9])
        exports.append(rows[rows["booked"].between(start, stop, inclusive="left")])
    if pattern == "late":
        for index in range(3):
            late_rows = exports[index][-40:].sample(min(2, len(exports[index]) - 1), random_state=random)
            exports[index] = exports[index].drop(late_rows.index)
            if index == 2:
                exports.append(late_rows)
            else:
                exports[index + 1] = pd.concat([late_rows, exports[index + 1]])
    elif pattern != "continuing":
        index = random.integers(1, len(exports))
        exports.insert(random.integers(index, len(exports) + 1), exports[index])
    if pattern == "shuffled":
        exports[1:] = [exports[index] for index in random.permutation(range(1, len(exports)))]
    return [export.drop(columns="booked") for export in exports]


def check_merge(load_exports, kind, frequency, pattern, seed, is_compacted=False):
    random = np.random.default_rng([seed, *f"{kind}{frequency}{pattern}".encode()])
    rows, settings, expected = make_source(kind, frequency, random)
    exports = split_rows(rows, pattern, random)
    if kind.startswith("date") and pattern == "intraday":
        # Without clock times, a last day that is cut after its first row is refused as a pre-order by design.
        settings["accept"] = True
    try:
        panel = load_exports(exports, **settings).panel
    except InputError as error:
        has_identity = "key" in settings or kind == "plain"
        if pattern == "continuing" or (not is_compacted and (has_identity or pattern in CLEAN_PATTERNS)):
            raise
        assert (error.code, error.setting) == ("overlap", "merge"), error
    else:
        assert_steps_equal(panel, expected)


def list_cases(seed_count):
    """Return every combination for each seed. One frequency per kind and pattern of seed 0 is not marked slow."""
    return [
        pytest.param(
            kind,
            frequency,
            pattern,
            seed,
            marks=pytest.mark.slow if seed or (kind_index + pattern_index) % 3 != frequency_index else (),
        )
        for kind_index, kind in enumerate(SOURCE_KINDS)
        for frequency_index, frequency in enumerate(FREQUENCIES)
        for pattern_index, pattern in enumerate(PATTERNS)
        for seed in range(seed_count)
    ]


@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize(("kind", "frequency", "pattern", "seed"), list_cases(3))
def test_exports_give_the_steps_of_the_whole_dataset(load_exports, kind, frequency, pattern, seed):
    check_merge(load_exports, kind, frequency, pattern, seed)


@pytest.mark.slow
@pytest.mark.parametrize("load_exports", [merge_exports, load_directory])
@pytest.mark.parametrize(("kind", "frequency", "pattern", "seed"), list_cases(1))
def test_compacted_exports_give_the_steps_of_the_whole_dataset(
    monkeypatch, load_exports, kind, frequency, pattern, seed
):
    set_source_row_limit(monkeypatch, 300)
    check_merge(load_exports, kind, frequency, pattern, seed, is_compacted=True)


def train_and_update(exports, **settings):
    run = forecaster.train(BASE_SETTINGS | settings, exports[0])
    for index, export in enumerate(exports[1:]):
        export.to_csv(path := f"export_{index}.csv", index=False)
        run = forecaster.update(run.path, path)
    return run


@pytest.mark.usefixtures("without_report")
@pytest.mark.parametrize(
    ("kind", "frequency", "pattern"),
    [
        pytest.param(*case, marks=() if case == ("clock_key", "W", "late") else pytest.mark.slow)
        for case in ((kind, frequency, pattern) for kind in SOURCE_KINDS for frequency in "DW" for pattern in PATTERNS)
    ],
)
def test_updated_runs_store_the_steps_of_the_whole_dataset(kind, frequency, pattern):
    check_merge(train_and_update, kind, frequency, pattern, seed=100)
