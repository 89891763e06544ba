"""The results of `order` and `simulate` as plain data, for every output format."""

from dataclasses import dataclass

import pandas as pd

from forecaster.errors import format_count, format_list
from forecaster.inventory.tradeoff import StockComparison

MAX_NAMED_PRODUCTS = 20


@dataclass(frozen=True)
class UnmatchedProducts:
    """The series ids that are in only one of the stock file and the forecast."""

    without_forecast: list[str]
    without_stock: list[str]

    def format_notices(self) -> list[str]:
        ids_by_problem = {
            "in the stock file, but without a forecast": self.without_forecast,
            "with a forecast, but not in the stock file": self.without_stock,
        }
        return [
            f"Left out {format_count(len(ids), 'product')} {problem}: {format_list(ids, MAX_NAMED_PRODUCTS)}."
            + " --json lists them all." * (len(ids) > MAX_NAMED_PRODUCTS)
            for problem, ids in ids_by_problem.items()
            if ids
        ]


@dataclass(frozen=True)
class OrderResult:
    table: pd.DataFrame
    """One row per product, with ids and times as text."""
    typed_table: pd.DataFrame
    """The same cells, with the types that the Python API returns."""
    unmatched: UnmatchedProducts
    notices: list[str]


@dataclass(frozen=True)
class SimulationResult:
    policies: pd.DataFrame
    """The table of `evaluate_policies`."""
    comparisons: list[StockComparison]
    product_count: int
    start: str
    end: str
    """The labels of the first and the last step that were replayed."""
    cover_window: int
    """The number of steps whose mean demand is one step of cover."""
    unmatched: UnmatchedProducts
    notices: list[str]
