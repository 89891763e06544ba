"""Renders the HTML pages of `order` and `simulate`."""

from forecaster.inventory.results import OrderResult, SimulationResult
from forecaster.reporting.charts.inventory import build_tradeoff_chart
from forecaster.reporting.html.data_table import build_data_table
from forecaster.reporting.html.payload import MAX_PAYLOAD_BYTES
from forecaster.reporting.html.rendering import render_template
from forecaster.reporting.tables.formatting import format_number
from forecaster.reporting.tables.inventory import build_policy_tables, summarize_simulation

ORDER_COLUMN_DEFINITIONS = {
    "order_quantity": "order_up_to minus on_hand and on_order, rounded up to min_order and pack_size.",
    "on_hand": "The stock now.",
    "on_order": "What is ordered and has not arrived.",
    "order_up_to": "The stock that covers the demand from start to end with the probability service_level.",
    "expected_demand": "The mean demand from start to end, which spans lead_time plus review_period.",
    "safety_stock": "order_up_to minus expected_demand.",
    "service_level": "The probability of no stock-out from start to end.",
    "lead_time": "The steps until an order arrives.",
    "review_period": "The steps between orders.",
}
"""In display order. The quantity comes first, so that a phone shows it without scrolling."""


def render_order_page(result: OrderResult) -> str:
    """Return a page with the order quantities of `result`, which can be searched, sorted and downloaded."""
    table = result.table
    columns = ["series", *ORDER_COLUMN_DEFINITIONS, "min_order", "pack_size", "start", "end"]
    return render_template(
        "orders.html",
        title="Orders",
        ordered_count=int((table["order_quantity"] > 0).sum()),
        total_quantity=format_number(table["order_quantity"].sum()),
        orders=build_data_table("Orders", table, columns, MAX_PAYLOAD_BYTES),
        definitions=ORDER_COLUMN_DEFINITIONS.items(),
        notices=result.notices,
    )


def render_simulation_page(result: SimulationResult) -> str:
    """Return a page with the conclusions, the chart and the tables of the replay `result`."""
    return render_template(
        "simulation.html",
        title="Replay of ordering",
        summary=summarize_simulation(result),
        chart=build_tradeoff_chart(result),
        tables=build_policy_tables(result),
        notices=result.notices,
    )
