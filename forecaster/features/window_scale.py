"""Fits the floor on the scale of normalized windows, for a model with future covariates.

A model's output is multiplied by its window's scale. After a constant window that scale is near 0, so the future
covariates could not move the forecast. A floor above the usual scale of a window prevents that.
"""

import numpy as np

from forecaster.core.panel import Origins
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.features.windows import WINDOW_SCALE_FLOOR, WindowShape, get_history_values

FLOOR_MULTIPLE = 1.75
"""The floor over the usual standard deviation of a window. A constant window then has over 85% of the usual scale."""
STATIONARY_SCALE_RATIO = 2.0
"""Noise or a season can make the scales of two segments differ by this factor. More indicates growth or decay."""
SEGMENT_COUNT = 3
"""The parts of a series whose window scales are compared. Each is long enough to average over constant spans."""
WINDOWS_PER_SEGMENT = 32
MAX_SAMPLE_VALUES = 4_000_000
"""Limits the sampled series, as the floor is rounded anyway."""
SERIES_QUANTILE = 0.25
"""The series of a panel share one floor. It is a low quantile of theirs, so that it rarely hides their variation."""


def fit_window_scale_floor(features: EncodedPanel, stops: np.ndarray, shape: WindowShape) -> float:
    """Return a multiple of the usual standard deviation of a training window, reduced if that changes over time.

    A series that grows or decays by orders of magnitude needs each window's own scale, so it gets no higher floor.

    Args:
        features: The encoded panel.
        stops: The exclusive end of the training rows, shape [series].
        shape: The window dimensions.
    Returns:
        `WINDOW_SCALE_FLOOR` times a power of sqrt(2), so that similar datasets share a compiled training loop.
    """
    if not len(series := np.flatnonzero(stops > shape.n_steps)):
        return WINDOW_SCALE_FLOOR
    window_count = SEGMENT_COUNT * WINDOWS_PER_SEGMENT
    series = series[:: len(series) * window_count * shape.n_steps * shape.n_targets // MAX_SAMPLE_VALUES + 1]
    rows = np.linspace(shape.n_steps - 1, stops[series] - 1, window_count, axis=1).astype(int)
    spans = features.get_spans(Origins(np.repeat(series, window_count), rows.ravel()))
    deviations = get_history_values(np, features.values[:, : shape.n_targets], spans, shape).std(axis=1, dtype=float)
    segment_scales = deviations.reshape(len(series), SEGMENT_COUNT, WINDOWS_PER_SEGMENT, -1).mean(axis=2)
    lowest, highest = segment_scales.min(axis=1), np.maximum(segment_scales.max(axis=1), WINDOW_SCALE_FLOOR)
    floors = FLOOR_MULTIPLE * lowest * np.minimum(STATIONARY_SCALE_RATIO * lowest / highest, 1) ** 2
    ratio = max(float(np.quantile(floors, SERIES_QUANTILE)) / WINDOW_SCALE_FLOOR, 1)
    return float(WINDOW_SCALE_FLOOR * 2 ** (np.round(2 * np.log2(ratio)) / 2))
