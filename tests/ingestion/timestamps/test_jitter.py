import numpy as np
import pandas as pd
import pytest

from tests.ingestion.timestamps.helpers import align_rows


@pytest.mark.parametrize(("frequency", "seconds"), [("h", 100), ("10min", 20), ("D", 200)])
def test_jittered_times_align_like_exact_ones(frequency, seconds):
    times = pd.date_range("2024-01-01", periods=60, freq=frequency).delete([7, 30])
    jittered = times + pd.to_timedelta(np.random.default_rng(0).integers(-seconds, seconds, len(times)), "s")
    exact, aligned = align_rows(times), align_rows(jittered)
    assert (aligned.steps, aligned.format_next_time()) == (exact.steps, exact.format_next_time())
    for stored in (exact, aligned):
        assert stored.align_new_rows(jittered[-1:]).format_next_time() == exact.format_next_time()


@pytest.mark.parametrize(("start", "frequency"), [("00:01", "h"), ("00:00", "61min"), ("00:00", "s")])
def test_regular_times_near_the_hour_are_not_rounded(start, frequency):
    *times, expected = pd.date_range(f"2024-01-01 {start}", periods=4, freq=frequency).astype(str)
    assert align_rows(times).format_next_time() == expected
