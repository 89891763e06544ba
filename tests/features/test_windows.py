import numpy as np

from forecaster.features.windows import WindowShape, extract_labels, extract_windows


def test_windows_do_not_cross_series_boundaries():
    values = np.arange(10.0)[:, None]
    shape = WindowShape(4, 2, 1, 1, 0, 0, calendar_channel_range=(1, 1), season=2, normalizes_windows=False)
    spans = np.array([[3, 0, 4, 0], [7, 5, 9, 1], [5, 5, 9, 1]])
    assert extract_windows(np, values, np.zeros((2, 0)), spans, shape).past[..., 0].tolist() == [
        [0, 1, 2, 3],
        [6, 5, 6, 7],
        [5, 5, 5, 5],
    ]
    assert extract_labels(np, values, spans, 2)[1][..., 0].tolist() == [[True, False], [True, True], [True, True]]
