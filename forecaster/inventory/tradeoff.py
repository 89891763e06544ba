"""The curves of fill rate against mean stock, for the `forecast` policy and for the rule of steps of cover."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
import pandas as pd

from forecaster.inventory.policies import OrderParameters, compute_cover_levels
from forecaster.inventory.simulation import PolicyScores, simulate_policy

SERVICE_LEVELS = (0.02, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999)
"""Steady demand reaches a high fill rate at a low service level, and lumpy demand only at a very high one."""
COVER_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 20)
"""The steps of cover that are tried, as multiples of the shortest protection period."""
REFERENCE_FILL_RATE = 0.95
MAX_COMPARED_FILL_RATE = 0.99
"""Above it the curves are flat, so a few units of demand would decide how much stock a policy needs."""
MAX_USEFUL_FILL_RATE = 0.9999
"""More cover than reaches this only adds stock."""
BISECTION_COUNT = 8


@dataclass(frozen=True)
class Replay:
    """The test rows of the products, and what was known before each step. Arrays are [product, step]."""

    parameters: OrderParameters
    demand: np.ndarray
    """NaN where unknown, and after a product's last row."""
    recent_demand: np.ndarray
    """The mean demand per step, known at each review. NaN where there is no review."""
    forecast_levels: dict[float | None, np.ndarray]
    """The order-up-to levels by service level. None stands for the products' own, if these differ."""


@dataclass(frozen=True)
class StockComparison:
    """The mean stock with which each policy reaches one fill rate. It is None if the policy's curve does not."""

    fill_rate: float
    forecast_stock: float | None
    cover_stock: float | None
    cover_steps: float | None


def evaluate_policies(replay: Replay) -> tuple[pd.DataFrame, list[StockComparison]]:
    """Replay both policies over their range of parameters.

    Returns:
        A table of `policy`, `parameter`, the fields of `PolicyScores` and `is_configured`, which marks the row of the
        products' service levels; and comparisons at the fill rate of that row, up to `MAX_COMPARED_FILL_RATE`, and at
        `REFERENCE_FILL_RATE`.
    """
    parameters = replay.parameters
    forecast_scores = {
        level: simulate_policy(replay.demand, levels, parameters) for level, levels in replay.forecast_levels.items()
    }
    configured_level = None if None in forecast_scores else float(parameters.service_level[0])
    configured_scores = forecast_scores[configured_level]
    cover_scores = dict[float, PolicyScores]()

    @cache
    def simulate_cover(cover_steps: float) -> PolicyScores:
        levels = compute_cover_levels(replay.recent_demand, cover_steps, parameters)
        return simulate_policy(replay.demand, levels, parameters)

    for factor in COVER_FACTORS:
        steps = float(factor * parameters.protection_period.min())
        cover_scores[steps] = simulate_cover(steps)
        if cover_scores[steps].fill_rate >= MAX_USEFUL_FILL_RATE:
            break
    uniform_scores = [scores for level, scores in forecast_scores.items() if level is not None]
    configured_stock: float | None = configured_scores.mean_stock
    if configured_scores.fill_rate > MAX_COMPARED_FILL_RATE:
        configured_stock = interpolate_stock(list(forecast_scores.values()), MAX_COMPARED_FILL_RATE)
    comparisons = []
    for fill_rate, forecast_stock in [
        (min(configured_scores.fill_rate, MAX_COMPARED_FILL_RATE), configured_stock),
        (REFERENCE_FILL_RATE, interpolate_stock(uniform_scores, REFERENCE_FILL_RATE)),
    ]:
        # Interpolation would overstate the stock of the baseline, whose curve is convex, so its number is searched.
        cover_steps = _find_least_cover(cover_scores, simulate_cover, fill_rate)
        if cover_steps is not None:
            cover_scores[cover_steps] = simulate_cover(cover_steps)
        cover_stock = None if cover_steps is None else cover_scores[cover_steps].mean_stock
        comparisons.append(StockComparison(fill_rate, forecast_stock, cover_stock, cover_steps))
    rows = [
        *(("forecast", level, scores) for level, scores in forecast_scores.items()),
        *(("cover", cover_steps, cover_scores[cover_steps]) for cover_steps in sorted(cover_scores)),
    ]
    table = pd.DataFrame(
        {"policy": policy, "parameter": parameter, **asdict(scores), "is_configured": scores is configured_scores}
        for policy, parameter, scores in rows
    )
    return table, comparisons


def interpolate_stock(curve: list[PolicyScores], fill_rate: float) -> float | None:
    """Return the mean stock at which `curve` first reaches `fill_rate`, or None if it never does.

    If its first point already exceeds `fill_rate`, that point's stock is returned.
    """
    points = sorted((scores.mean_stock, scores.fill_rate) for scores in curve)
    for index, (_, point_fill_rate) in enumerate(points):
        if point_fill_rate >= fill_rate:
            stocks, fill_rates = zip(*points[max(index - 1, 0) : index + 1], strict=True)
            return float(np.interp(fill_rate, fill_rates, stocks))
    return None


def _find_least_cover(
    known_scores: dict[float, PolicyScores], simulate_cover: Callable[[float], PolicyScores], fill_rate: float
) -> float | None:
    """Bisect between the steps of cover in `known_scores`. Return None if none of those reaches `fill_rate`."""
    upper = min((steps for steps, scores in known_scores.items() if scores.fill_rate >= fill_rate), default=None)
    if upper is None:
        return None
    lower = max((steps for steps in known_scores if steps < upper), default=0.0)
    for _ in range(BISECTION_COUNT):
        middle = round((lower + upper) / 2, 3)
        lower, upper = (lower, middle) if simulate_cover(middle).fill_rate >= fill_rate else (middle, upper)
    return upper
