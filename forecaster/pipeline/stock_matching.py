"""Checks that a run can be ordered from, and gives each of its products the parameters of the stock file."""

from dataclasses import dataclass

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.errors import InputError, format_list, suggest_choice, truncate_text
from forecaster.ingestion.stock_table import StockTable, get_stock_defaults
from forecaster.inventory.policies import OrderParameters
from forecaster.inventory.results import UnmatchedProducts


@dataclass(frozen=True)
class Products:
    series: np.ndarray
    """The index of each product in the panel, in ascending order."""
    parameters: OrderParameters
    unmatched: UnmatchedProducts


def require_additive_target(experiment: Experiment) -> None:
    """Raise `InputError` if the target is a running total, whose steps cannot be summed."""
    if experiment.cumulative:
        raise InputError(
            "The run's target is a running total, so a sum of its steps has no meaning.",
            code="cumulative_target",
            remedy="Train on the increments, or set `cumulative: false` if it is no running total.",
        )


def find_demand_target(experiment: Experiment, target: str | None) -> int:
    """Return the index of the target that is demand. `target` may be None if the run has only one."""
    require_additive_target(experiment)
    if target is None and len(experiment.target) > 1:
        problem = f"The run has several targets: {format_list(experiment.target)}."
        raise InputError(problem, code="ambiguous_target", remedy="Name the one that is demand with --target.")
    if target is not None and target not in experiment.target:
        problem = f'--target is "{truncate_text(target)}", which is no target of the run.'
        raise InputError(problem, code="unknown_target", remedy=suggest_choice(target, experiment.target))
    return experiment.target.index(target) if target else 0


def match_products(stock: StockTable | None, panel: Panel, series: np.ndarray, experiment: Experiment) -> Products:
    """Join a stock file to the series that have a forecast. The sums of a hierarchy are no products.

    Args:
        stock: The stock file, or None to give every product the `inventory` setting.
        panel: Supplies the ids.
        series: The ascending indices of the series that have a forecast.
        experiment: Supplies `inventory` and the horizon.
    Raises:
        InputError: If no product is in both, or a product's protection period exceeds the horizon.
    """
    series = series[get_bottom_level_mask(panel)[series]]
    if stock is None:
        defaults = get_stock_defaults(experiment.inventory)
        parameters = OrderParameters(**{name: np.full(len(series), value) for name, value in defaults.items()})
        return Products(series, parameters, UnmatchedProducts([], []))
    ids = [panel.ids[index] for index in series]
    rows = find_name_indices(ids, stock.ids)
    is_matched = np.isin(np.arange(len(stock.ids)), rows)
    if not is_matched.any():
        raise InputError(
            f"no product has a forecast. The file has {format_list(stock.ids, 3)}, "
            f"and the run has {format_list(ids, 3)}.",
            code="unknown_series",
            location=stock.source.raw.source_name,
            remedy="Spell the ids as the dataset does, with any leading zeros.",
        )
    parameters = OrderParameters(**stock.columns)
    periods = parameters.protection_period * is_matched
    is_too_long = periods > experiment.horizon
    stock.source.reject_rows(
        is_too_long,
        f"lead_time plus review_period is {periods[is_too_long.argmax()]} steps, "
        f"past the run's horizon of {experiment.horizon}.",
        "horizon_too_short",
        f"Check that both are in steps of the run's frequency, or train with `horizon: {periods.max()}`.",
    )
    unmatched = UnmatchedProducts(
        [stock.ids[row] for row in np.flatnonzero(~is_matched)], [ids[index] for index in np.flatnonzero(rows < 0)]
    )
    return Products(series[rows >= 0], parameters[rows[rows >= 0]], unmatched)
