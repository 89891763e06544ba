import numpy as np

from forecaster.reporting.charts.specification import Mark


def test_line_is_split_at_long_gaps():
    days = np.array([0, 1, 2, 4, 20, 40, 41, 42]).astype("M8[D]")
    segments = Mark("line", "actual", "black", days, np.arange(8.0)).split_segments()
    assert [(segment.kind, segment.label, len(segment.x)) for segment in segments] == [
        ("line", "actual", 4),
        ("dots", "", 1),
        ("line", "", 3),
    ]
