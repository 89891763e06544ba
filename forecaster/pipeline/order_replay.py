"""Forecasts from every review in the test rows, for a replay of ordering."""

from collections.abc import Sequence

import numpy as np

from forecaster.core.panel import Origins, Panel
from forecaster.core.recent_statistics import RecentStatistics
from forecaster.core.timeline import WEEK, Timeline
from forecaster.errors import InputError
from forecaster.inventory.simulation import flag_scored_steps
from forecaster.inventory.tradeoff import SERVICE_LEVELS, Replay
from forecaster.pipeline.lifetime_masking import mask_forecast
from forecaster.pipeline.predictor import Predictor
from forecaster.pipeline.stock_matching import Products
from forecaster.pipeline.temporal_aggregation import sum_leading_steps

MAX_BATCH_VALUES = 2_000_000
"""The number of forecast values that are held at once."""
MIN_COVER_STEPS = 12
MIN_COVER_WEEKS = 4
"""A step of cover is the mean of at least so many steps and weeks: 28 days, 12 weeks or 12 months."""


def get_cover_window(timeline: Timeline) -> int:
    """Return the number of steps whose mean demand is one step of cover."""
    return max(MIN_COVER_STEPS, timeline.count_steps_in(MIN_COVER_WEEKS * WEEK))


def find_replay_ranges(panel: Panel, unseen_rows: np.ndarray, gap: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' first and exclusive last row to replay: those from `unseen_rows` on, within its lifetime."""
    starts, stops = np.maximum(unseen_rows, gap + 1), panel.observed_lengths
    if lifetimes := panel.lifetimes:
        starts = np.maximum(starts, lifetimes.starts - panel.start_positions)
        stops = np.minimum(stops, lifetimes.stops - panel.start_positions)
    return starts, stops


def build_replay(
    predictor: Predictor, panel: Panel, products: Products, starts: np.ndarray, stops: np.ndarray, target: int
) -> Replay:
    """Collect the demand to replay, and the order-up-to levels that were known before each review.

    Args:
        predictor: A predictor with error paths, which has seen no row from `starts` on.
        panel: All rows.
        products: The products to replay.
        starts: The first row to replay, shape [series]. It has the first review.
        stops: The exclusive last row, shape [series].
        target: The index of the target that is demand.
    Raises:
        InputError: If no order would be delivered within the rows.
    """
    gap = predictor.experiment.gap
    parameters = products.parameters
    demand_panel = predictor.estimate_demand(panel)
    first_rows = starts[products.series]
    step_counts = stops[products.series] - first_rows
    steps = np.arange(step_counts.max())
    # A negative value is a return, which is no demand.
    demand = np.maximum(demand_panel.get_future_targets(Origins(products.series, first_rows), steps, stops), 0)
    demand = demand[..., target]
    if not flag_scored_steps(demand, parameters).any():
        raise InputError(
            f"The run has {len(steps)} test steps, and the shortest lead_time is {parameters.lead_time.min()}, "
            "so no order would arrive.",
            code="too_few_test_rows",
            remedy="Train with a longer split.test.",
        )
    is_review = (steps % parameters.review_period[:, None] == 0) & (
        steps < np.maximum(step_counts - parameters.lead_time, 1)[:, None]
    )
    review_products, review_steps = np.nonzero(is_review)
    origins = Origins(products.series[review_products], first_rows[review_products] + review_steps - 1 - gap)

    def expand_to_steps(values: np.ndarray) -> np.ndarray:
        result = np.full(demand.shape, np.nan)
        result[is_review] = values
        return result

    own_levels = np.unique(parameters.service_level)
    shared_levels = sorted({*SERVICE_LEVELS, *own_levels.tolist()[: int(len(own_levels) == 1)]})
    levels = np.column_stack(
        [np.broadcast_to(shared_levels, (len(origins), len(shared_levels))), parameters.service_level[review_products]]
    )
    order_up_to = _forecast_levels(
        predictor, panel, origins, parameters.protection_period[review_products], levels, target
    )
    level_keys: Sequence[float | None] = [*shared_levels, *[None] * (len(own_levels) > 1)]
    first_origins = Origins(products.series, first_rows - 1 - gap)
    is_integer = RecentStatistics.from_panel(panel, first_origins, predictor.experiment.primary_cycle).is_integer
    return Replay(
        parameters.with_whole_units(is_integer[:, target]),
        demand,
        expand_to_steps(_compute_recent_demand(demand_panel, origins, target)),
        {key: expand_to_steps(order_up_to[:, index]) for index, key in enumerate(level_keys)},
    )


def _forecast_levels(
    predictor: Predictor, panel: Panel, origins: Origins, step_counts: np.ndarray, levels: np.ndarray, target: int
) -> np.ndarray:
    """Return the quantiles `levels`, shape [origin, level], of the demand in the first `step_counts` steps."""
    experiment = predictor.experiment
    value_count = len(origins) * experiment.horizon * len(experiment.target)
    # The series of a hierarchy are forecast together, so its batches are ranges of time.
    indices = np.argsort(panel.get_positions(origins) if panel.levels else origins.codes, kind="stable")
    quantiles = np.empty(levels.shape)
    for batch in np.array_split(indices, -(-value_count // MAX_BATCH_VALUES)):
        forecast = mask_forecast(predictor.predict(panel, origins[batch]), panel, origins[batch], experiment)
        sums = sum_leading_steps(forecast, step_counts[batch], levels[batch])
        assert sums.quantiles is not None
        quantiles[batch] = sums.quantiles[:, 0, target]
    return quantiles


def _compute_recent_demand(panel: Panel, origins: Origins, target: int) -> np.ndarray:
    """Return the mean of the known values in the cover window up to each origin, or 0 without one."""
    sums, counts = np.zeros((2, len(origins)))
    flat_rows = panel.get_flat_rows(origins)
    for lag in range(get_cover_window(panel.timeline)):
        values = np.where(origins.rows >= lag, panel.targets[np.maximum(flat_rows - lag, 0), target], np.nan)
        sums += np.fmax(values, 0)
        counts += ~np.isnan(values)
    return np.asarray(sums / np.maximum(counts, 1))
