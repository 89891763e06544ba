"""Cold start: shrinks any model's forecasts of a new series toward those of similar series (its peers)."""

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.panel import Origins, Panel
from forecaster.models.parallel import PredictFunction

MAX_PEERS = 20
MIN_PEERS = 2
PEER_HISTORY_MULTIPLE = 2
"""The minimum history of a peer, as a multiple of the cold start length."""


def get_cold_start_length(experiment: Experiment) -> int:
    """Return the row count below which a series is new: two primary cycles, or one if it is long, and at least 8."""
    return max(8, 2 * experiment.primary_cycle if experiment.primary_cycle <= 24 else experiment.primary_cycle)


def predict_with_cold_start(
    predict: PredictFunction, experiment: Experiment, panel: Panel, origins: Origins, steps: int
) -> Forecast:
    """Blend the forecast of each new series with its peers' mean pattern, rescaled to the level of that series.

    The fewer rows a series has, the larger the share of the peers.

    Args:
        predict: The model's prediction function.
        experiment: Determines the cold start length.
        panel: The data, including the candidate peers.
        origins: The origins to forecast from.
        steps: The number of steps to forecast.
    Returns:
        The forecasts in the order of `origins`. Those of series that are not new, or have too few peers, are unchanged.
    """
    cold_start_length = get_cold_start_length(experiment)
    cold_start_indices = np.flatnonzero(
        (origins.rows + 1 < cold_start_length) & get_bottom_level_mask(panel)[origins.series]
    )
    if panel.end_position is None or not len(cold_start_indices):
        return predict(panel, origins, steps)
    attributes = _encode_series_attributes(panel)
    candidates = {
        origin_index: _select_peers(panel, attributes, origins[origin_index : origin_index + 1], cold_start_length)
        for origin_index in cold_start_indices
    }
    peers = {
        origin_index: peer_origins
        for origin_index, peer_origins in candidates.items()
        if len(peer_origins) >= MIN_PEERS
    }
    all_origins = origins.union(
        Origins(
            *(
                np.concatenate([getattr(origin_group, name) for origin_group in [origins[:0], *peers.values()]])
                for name in ("series", "rows")
            )
        )
    )
    forecasts = predict(panel, all_origins, steps)
    code_index = pd.Index(all_origins.codes)
    result = forecasts[code_index.get_indexer(origins.codes)]
    for origin_index, peer_origins in peers.items():
        row_count = int(origins.rows[origin_index]) + 1
        weights = _compute_peer_weights(
            panel, origins[origin_index : origin_index + 1], peer_origins, cold_start_length
        )
        peer_share = np.where(np.isfinite(weights).all(axis=0), 1 - (row_count / cold_start_length) ** 2, 0)
        peer_forecasts = forecasts[code_index.get_indexer(peer_origins.codes)]
        for values, peer_values in [
            (result.points, peer_forecasts.points),
            (result.medians, peer_forecasts.medians),
            (result.quantiles, peer_forecasts.quantiles),
        ]:
            if values is not None and peer_values is not None:
                pattern = (peer_values * expand_level_axis(np.nan_to_num(weights)[:, None], peer_values)).sum(axis=0)
                values[origin_index] += expand_level_axis(peer_share[None, None], values)[0] * (
                    pattern - values[origin_index]
                )
    return result


def _encode_series_attributes(panel: Panel) -> np.ndarray:
    """Return codes, shape [attribute, series], of the id components, groups and static categories.

    The last attribute is 0 for a bottom-level series, and -1 for an aggregate.
    """
    codes = panel.encode_series_attributes(name for name in panel.static if name in panel.categories)
    return np.vstack([codes, np.where(get_bottom_level_mask(panel), 0, -1)])


def _select_peers(panel: Panel, attributes: np.ndarray, origin: Origins, cold_start_length: int) -> Origins:
    """Select the series with enough history and a value at `origin` that share most attributes with the new series."""
    rows = panel.get_positions(origin)[0] - panel.start_positions
    candidates = np.flatnonzero(
        (rows >= PEER_HISTORY_MULTIPLE * cold_start_length) & (rows < panel.observed_lengths) & (attributes[-1] == 0)
    )
    candidates = candidates[~np.isnan(panel.targets[panel.offsets[candidates] + rows[candidates]]).all(axis=1)]
    similarity = (attributes[:, candidates] == attributes[:, origin.series]).sum(axis=0)
    candidates = candidates[similarity >= np.sort(similarity)[-MIN_PEERS:][:1]]
    candidates = candidates[:: len(candidates) // (MAX_PEERS + 1) + 1]
    return Origins(candidates, rows[candidates])


def _compute_peer_weights(panel: Panel, origin: Origins, peers: Origins, cold_start_length: int) -> np.ndarray:
    """Return factors, shape [peer, target], that map the peers' forecasts to the new series'; NaN if undefined.

    The level of the new series is the sum of its values divided by the sum of the peers' pattern at the same steps.
    Its logarithm is shrunk toward the peers' mean, by the ratio of the sampling variance to the variance between peers.
    """
    history = panel.get_future_targets(origin, np.arange(-origin.rows[0], 1))[0]
    peer_history = panel.get_future_targets(peers, np.arange(1 - PEER_HISTORY_MULTIPLE * cold_start_length, 1))
    with np.errstate(all="ignore"):
        peer_levels = np.nansum(peer_history, axis=1) / np.sum(~np.isnan(peer_history), axis=1)
        is_usable = (peer_levels > 0) & (
            np.nansum(np.abs(peer_history), axis=1) < 1.2 * np.nansum(peer_history, axis=1)
        )
        normalized = np.where(is_usable[:, None], peer_history / peer_levels[:, None], np.nan)
        peer_count = is_usable.sum(axis=0)
        pattern = np.nansum(normalized, axis=0) / np.sum(~np.isnan(normalized), axis=0)
        noise_variance = (
            np.nansum((normalized - pattern) ** 2, axis=(0, 1))
            / np.sum(~np.isnan(normalized), axis=(0, 1))
            * peer_count
            / (peer_count - 1)
        )
        log_levels = np.where(is_usable, np.log(peer_levels), 0)
        prior_mean = log_levels.sum(axis=0) / peer_count
        prior_variance = (is_usable * (log_levels - prior_mean) ** 2).sum(axis=0) / (peer_count - 1)
        observed_pattern = np.where(np.isnan(history), np.nan, pattern[-len(history) :])
        observed_total = np.nansum(history * np.isfinite(observed_pattern), axis=0)
        exposure = np.nansum(observed_pattern, axis=0)
        sampling_variance = noise_variance / exposure
        # A total of 0 has no logarithm. It implies a level below the one that the sampling variance can resolve.
        deviation = (
            np.log(
                np.where(
                    observed_total == 0,
                    np.exp(prior_mean) * sampling_variance / (1 + sampling_variance),
                    observed_total / exposure,
                )
            )
            - prior_mean
        )
        # A deviation far beyond the sampling error shows that levels vary more than the peers' levels do.
        prior_variance = np.maximum(prior_variance, deviation**2 - 4 * sampling_variance)
        level = np.exp(prior_mean + deviation * prior_variance / (prior_variance + sampling_variance + 1e-12))
        return np.where(level >= 0, np.where(is_usable, level / peer_levels / peer_count, 0), np.nan)
