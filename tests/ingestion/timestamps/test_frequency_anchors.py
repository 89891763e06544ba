import json

import pandas as pd
import pytest

from forecaster.core.timeline import Timeline
from tests.ingestion.timestamps.helpers import align_rows, catch_error


@pytest.mark.parametrize(
    ("starts", "frequency", "expected"),
    [
        (["2024-01-01", "2024-01-03"], "7D", ["2024-03-04", "2024-03-06"]),
        (
            ["2024-01-01 00:00+01:00", "2024-01-01 00:00-05:00"],
            "h",
            ["2024-01-01 09:00:00+01:00", "2024-01-01 09:00:00-05:00"],
        ),
    ],
)
def test_series_keep_their_phase_and_offset(starts, frequency, expected):
    rows = [f"{start},{time}" for start in starts for time in pd.date_range(start, periods=9, freq=frequency)]
    aligned = align_rows(rows, "id,date")
    assert [aligned.format_next_time(series) for series in (0, 1)] == expected


@pytest.mark.parametrize(
    "grids",
    [
        ["W-MON"] * 4 + ["W-SUN"],
        ["W-MON", "W-THU", "W-SAT"],
        ["YE-DEC", "YE-DEC", "YE-MAR"],
        ["QS", "QS-FEB"],
        ["MS", "ME"],
    ],
)
def test_series_out_of_phase_continue_from_their_own_ends(grids):
    series = [pd.date_range(end="2024-05-31", periods=12, freq=grid) for grid in grids]
    rows = [f"{index},{time:%F}" for index, times in enumerate(series) for time in times]
    aligned = align_rows(rows, "id,date", frequency=align_rows(rows, "id,date").timeline.name)
    expected = [f"{times[-1] + times.freq:%F}" for times in series]
    assert [aligned.format_next_time(index) for index in range(len(grids))] == expected
    restored = Timeline.from_state(json.loads(json.dumps(aligned.timeline.to_state())))
    assert restored.series_overrides == aligned.timeline.series_overrides
    updated = aligned.align_new_rows([f"{index},{time}" for index, time in enumerate(expected)])
    assert updated.positions.tolist() == (aligned.positions[11::12] + 1).tolist()


def test_only_a_new_series_can_get_another_phase():
    aligned = align_rows(
        [f"{name},{time}" for name in "ab" for time in pd.date_range("2024", periods=9, freq="7D")], "id,date"
    )
    assert catch_error(aligned.align_new_rows, ["a,2024-03-04", "b,2024-03-07"]).code == "off_grid_time"
    assert aligned.align_new_rows(["a,2024-03-04", "c,2024-03-07"]).format_next_time(1) == "2024-03-14"
