import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from forecaster.config.sections import Read
from forecaster.core.timeline import DAY, HOUR
from forecaster.ingestion.timestamps.grid_alignment import parse_position, parse_ticks
from forecaster.ingestion.timestamps.types import UnreadableTime
from tests.ingestion.timestamps.helpers import align_rows, catch_error


def test_time_off_the_grid_is_refused():
    error = catch_error(align_rows, [*pd.date_range("2024-01-01", periods=30, freq="h"), "2024-01-01 10:17:00"])
    assert (error.code, error.location, error.value) == ("off_grid_time", "data.csv:32", "2024-01-01 10:17:00")


@pytest.mark.parametrize("frequency", ["MS", "ME", "QE", "YS-APR", "QE-NOV"])
def test_finer_rows_are_assigned_like_pandas(frequency):
    times = pd.date_range("2024-01-01", periods=500)
    aligned = align_rows(times, frequency=frequency, aggregate="sum")
    expected = pd.Series(1, times).resample(frequency).sum()
    assert (np.bincount(aligned.steps).tolist(), aligned.timeline.is_resampled) == (expected.tolist(), True)
    assert aligned.format_next_time(lead=0) == f"{expected.index[-1]:%F}"


@pytest.mark.parametrize(
    ("frequency", "expected"), [("D", "2022-11-10 00:00:00+01:00"), ("MS", "2026-02-01 00:00:00+01:00")]
)
def test_local_midnights_stay_regular(frequency, expected):
    times = pd.date_range("2022-10-01", periods=40, freq=frequency, tz="Europe/Berlin")
    assert align_rows(times).format_next_time() == expected
    aligned = align_rows(times[:-1].tz_convert("UTC"), timezone="Europe/Berlin")
    assert aligned.align_new_rows(times[-1:].tz_convert("UTC")).format_next_time() == expected


def test_timezone_sets_the_local_clock_but_not_the_output():
    aligned = align_rows(pd.date_range("2024-07-04 03:00", periods=3, freq="h", tz="UTC"), timezone="America/New_York")
    assert (aligned.timeline.get_local_timestamps(aligned.positions) % DAY // HOUR).tolist() == [23, 0, 1]
    assert aligned.format_next_time() == "2024-07-04 06:00:00+00:00"


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Lima"])
@pytest.mark.parametrize("options", [{}, {"aggregate": "sum", "frequency": "D"}])
def test_offsets_need_the_timezone_of_a_naive_run(options, zone):
    times = pd.date_range("2024-06-01", periods=73, freq="h")
    new_rows = times[-1:].tz_localize("Europe/Berlin").tz_convert(zone)
    error = catch_error(align_rows(times[:-1], **options).align_new_rows, new_rows)
    assert (error.code, error.setting) == ("utc_offset_mismatch", "timezone")
    aligned = align_rows(times[:-1], timezone="Europe/Berlin", **options)
    assert aligned.align_new_rows(new_rows).positions.tolist() == [aligned.positions.max() + 1]


def test_late_row_keeps_the_later_utc_offsets():
    times = pd.date_range("2022-10-29 20:00", periods=12, freq="h", tz="Europe/Berlin")
    assert align_rows(times).align_new_rows(times[:1]).format_next_time(lead=11) == str(times[-1])


def test_text_from_outside_follows_the_grid():
    timeline = align_rows([202350, 202351, 202352], "period").timeline
    assert timeline.format_position(parse_position("202413", timeline, Read())) == "2024-03-25"
    with pytest.raises(UnreadableTime) as caught:
        parse_ticks(timeline, pa.array(["2024-01-01", "soon"]), None)
    assert (caught.value.mask.tolist(), caught.value.code) == ([False, True], "invalid_time")
