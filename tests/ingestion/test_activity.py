import numpy as np
import pytest

from forecaster.config.merge_options import MergeOptions
from forecaster.ingestion.future_rows import merge_future_rows
from forecaster.ingestion.incremental import merge_new_rows
from tests.ingestion.annotations.helpers import DATES, load_rows, make_sales, write_table


def make_interrupted_sales(absent):
    """Return rows up to day 111, whose targets end on day 104; those of a and b end on day 59."""
    rows = make_sales([100] * 10, day_count=112).assign(price=np.resize([1, 2, 3], 1120), stock_out=0)
    rows.loc[(rows.id < "c") & (rows.date >= DATES[60]), "y"] = 0 if absent == "zero" else np.nan
    rows.loc[rows.date > DATES[104], "y"] = np.nan
    return rows[(rows.id != "b") | (rows.y != 0)]


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize("evidence", ["future rows", "future covariate", "censored", "exclude", "lifecycle"])
def test_explained_inactivity_keeps_a_series_open_through_merges(evidence, absent):
    all_rows = make_interrupted_sales(absent)
    all_rows.loc[all_rows.id == "a", "stock_out"] = (all_rows.date >= DATES[60]) * 1
    settings = {
        "future covariate": {"covariates": {"future": "price"}},
        "censored": {"censored": "stock_out"},
        "exclude": {"exclude": [{"start": DATES[60], "end": DATES[120], "series": "a"}]},
        "lifecycle": {"lifecycle": write_table({"id": ["a"], "end": [DATES[130]]})},
    }.get(evidence, {})
    rows = all_rows[(all_rows.date <= DATES[104]) | ((all_rows.id == "a") & evidence.startswith("future"))]
    dataset = load_rows(rows, absent=absent, **settings)
    merged = merge_new_rows(
        dataset, all_rows[(all_rows.id > "b") & (all_rows.date == DATES[105])].assign(y=60), MergeOptions()
    )
    assert dataset.panel.closed_ids == merged.panel.closed_ids == ["b"]


def test_exclusion_does_not_reopen_a_series_that_stopped_long_before_it():
    rows = make_interrupted_sales("zero")
    dataset = load_rows(rows[rows.y > 0], absent="zero", exclude=[{"start": DATES[95], "end": DATES[104]}])
    assert dataset.panel.closed_ids == ["a", "b"]


def test_future_table_reopens_a_closed_series():
    rows = make_interrupted_sales("missing")
    dataset = load_rows(rows[rows.date <= DATES[104]], absent="missing", covariates={"future": "price"})
    assert dataset.panel.closed_ids == ["a", "b"]
    panels, _ = merge_future_rows(dataset, rows[(rows.date > DATES[104]) & (rows.id != "b")])
    assert panels[""].closed_ids == ["b"]
