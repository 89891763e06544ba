"""Formats the results of `order` and `simulate` as text."""

import math

import pandas as pd

from forecaster.errors import format_count
from forecaster.inventory.results import OrderResult, SimulationResult
from forecaster.inventory.tradeoff import StockComparison
from forecaster.reporting.tables.formatting import TextTable, escape_control_characters, format_number

ORDER_HEADERS = {
    "lead_time": "Lead",
    "review_period": "Review",
    "service_level": "Service",
    "expected_demand": "Demand",
    "safety_stock": "Safety",
    "order_up_to": "Up to",
    "on_hand": "On hand",
    "on_order": "On order",
    "min_order": "Min",
    "pack_size": "Pack",
    "order_quantity": "Order",
}
OPTIONAL_ORDER_COLUMNS = ("on_order", "min_order", "pack_size")
"""Left out of the terminal's table if no product has a value."""


def format_orders(result: OrderResult, max_rows: int) -> str:
    """Return the first `max_rows` products as aligned text. No column is cut, since a cut quantity misleads."""
    table = result.table
    columns = {"Series": [escape_control_characters(name) for name in table["series"].head(max_rows)]}
    for name, header in ORDER_HEADERS.items():
        if name not in OPTIONAL_ORDER_COLUMNS or table[name].any():
            columns[header] = ["" if math.isnan(value) else format_number(value) for value in table[name][:max_rows]]
    starts = table["start"].unique()
    lines = [f"Orders for the demand from {starts[0]} on"] if len(starts) == 1 else []
    lines.append(pd.DataFrame(columns).to_string(index=False))
    if len(table) > max_rows:
        lines.append(f"These are {max_rows} of {len(table):,} products; --out writes them all.")
    return "\n".join(lines)


def build_policy_tables(result: SimulationResult) -> list[TextTable]:
    """Build one table for each policy, with a row for each of its parameters."""
    headings = {
        "forecast": ("Ordering from the forecast (* is your setting)", "Service level"),
        "cover": (f"Ordering up to a multiple of the mean of the last {result.cover_window} steps", "Steps of cover"),
    }
    return [
        TextTable(
            title,
            [parameter_name, "Fill rate", "Cycles without a stock-out", "Mean stock"],
            [
                [
                    ("by product" if math.isnan(row.parameter) else f"{row.parameter:g}") + " *" * row.is_configured,
                    f"{row.fill_rate:.1%}",
                    f"{row.cycle_service_level:.1%}",
                    format_number(row.mean_stock),
                ]
                for row in result.policies[result.policies["policy"] == policy].itertuples()
            ],
        )
        for policy, (title, parameter_name) in headings.items()
    ]


def summarize_simulation(result: SimulationResult) -> list[str]:
    """Return a sentence on what was replayed, and one for each comparison."""
    scope = f"Replayed {format_count(result.product_count, 'product')} from {result.start} to {result.end}."
    return [scope, *map(_describe_comparison, result.comparisons)]


def _describe_comparison(comparison: StockComparison) -> str:
    forecast_stock, cover_stock = comparison.forecast_stock, comparison.cover_stock
    forecast_text = (
        "no service level is enough"
        if forecast_stock is None
        else f"the forecast needs a mean stock of {format_number(forecast_stock)}"
    )
    cover_text = (
        "no number of steps of cover is enough"
        if cover_stock is None
        else f"{comparison.cover_steps:.3g} steps of cover need {format_number(cover_stock)}"
    )
    sentence = f"For a fill rate of {comparison.fill_rate:.1%}, {forecast_text}, and {cover_text}"
    if forecast_stock is None or not cover_stock:
        return f"{sentence}."
    saving = 1 - forecast_stock / cover_stock
    return f"{sentence}. The forecast holds {abs(saving):.0%} {'less' if saving >= 0 else 'more'}."
