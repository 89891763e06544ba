import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from forecaster.splitting.origins import select_scored_origins
from tests.helpers import make_job, make_weekly_series


@given(st.integers(1, 9), st.integers(0, 3), st.integers(5, 40))
def test_every_test_row_after_the_gap_is_scored_once(horizon, gap, test_size):
    job = make_job(make_weekly_series(100), horizon=horizon, gap=gap, split={"val": 10, "test": test_size})
    rows = (
        select_scored_origins(job.panel, job.fold, "test", job.experiment).rows[:, None] + gap + 1 + np.arange(horizon)
    )
    assert rows[rows < 100].tolist() == list(range(100 - test_size + gap, 100))


def test_origins_can_be_pinned_to_an_hour_or_weekday():
    hourly = make_weekly_series(500).assign(date=pd.date_range("2024-01-01", periods=500, freq="h"))
    for data, rule, pattern, expected in [
        (hourly, "11:00", "%H", "11"),
        (make_weekly_series(200), "Friday", "%a", "Fri"),
    ]:
        job = make_job(data, horizon=5, split={"origin_at": rule})
        labels = job.panel.format_times(select_scored_origins(job.panel, job.fold, "test", job.experiment))
        assert len(labels) >= 3
        assert set(pd.to_datetime(list(labels)).strftime(pattern)) == {expected}
