"""Chooses the series whose history stands in for that of a launch."""

import numpy as np

from forecaster.core.panel import Panel

MIN_COMPARED_STEPS = 28
COMPARED_CYCLES = 4
"""With `MIN_COMPARED_STEPS`: enough steps to average out noise, and few enough to give the current level."""
MAX_COMPARED_STEPS = 200
"""A run of a large dataset stores at least this many steps, so `predict` makes the same choice as `train`."""


def choose_representative_peers(
    panel: Panel, launches: np.ndarray, candidates: np.ndarray, cycle_length: int
) -> list[tuple[int, np.ndarray]]:
    """Choose, among the candidates that share most attributes with a launch, the one with the most typical pattern.

    One real series is used instead of the peers' mean, so that its covariates agree with its values and its noise is
    that of a single series.

    Args:
        panel: The data, with a shared end.
        launches: The indices of the series that need a history.
        candidates: The indices of the open series that may supply one.
        cycle_length: The length of the primary cycle in steps.
    Returns:
        Per launch, a series index, and factors of shape [target] that scale that series to the peers' mean level.
    """
    assert panel.end_position is not None
    codes = panel.encode_series_attributes(panel.static)
    step_count = min(max(MIN_COMPARED_STEPS, COMPARED_CYCLES * cycle_length), MAX_COMPARED_STEPS)
    window_starts = panel.end_position - panel.start_positions[candidates] - step_count
    rows = window_starts[:, None] + np.arange(1, step_count + 1)
    windows = panel.targets[panel.offsets[candidates, None] + np.maximum(rows, 0)]
    windows[rows < 0] = np.nan
    choices = dict[bytes, tuple[int, np.ndarray]]()
    result = []
    for launch in launches:
        launch_codes = codes[:, launch, None]
        similarity = ((codes[:, candidates] == launch_codes) & (launch_codes >= 0)).sum(axis=0)
        is_peer = similarity == similarity.max()
        if (key := np.packbits(is_peer).tobytes()) not in choices:
            index, factors = _choose_medoid(windows[is_peer], panel.observed_lengths[candidates[is_peer]])
            choices[key] = int(candidates[is_peer][index]), factors
        result.append(choices[key])
    return result


def _choose_medoid(windows: np.ndarray, history_lengths: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the index of the most typical of `windows`, shape [peer, step, target], and its scale factors."""
    with np.errstate(all="ignore"):
        levels = _average_observed(windows, axis=1)
        magnitudes = _average_observed(np.abs(windows), axis=1)
        patterns = windows / magnitudes[:, None]
        distances = _average_observed(((patterns - _average_observed(patterns, axis=0)) ** 2), axis=(1, 2))
        # A short or incomplete history would leave the model little to work with.
        value_counts = (~np.isnan(windows)).sum(axis=(1, 2))
        is_sparse = value_counts < np.median(value_counts)
        history_lengths = np.minimum(history_lengths, windows.shape[1])
        is_short = history_lengths < np.median(history_lengths)
        index = int(np.lexsort((distances, is_short, is_sparse, np.isnan(distances)))[0])
        factors = _average_observed(levels, axis=0) / levels[index]
    # The mean of a series that changes sign may be near 0, so it is no scale.
    is_scalable = np.isfinite(factors) & (factors > 0) & (np.abs(levels[index]) > magnitudes[index] / 2)
    return index, np.where(is_scalable, factors, 1)


def _average_observed(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.nansum(values, axis=axis) / np.sum(~np.isnan(values), axis=axis))
