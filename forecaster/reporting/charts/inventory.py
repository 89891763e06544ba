"""The chart of a replay of ordering."""

from forecaster.inventory.results import SimulationResult
from forecaster.reporting.charts.specification import PALETTE, Chart, Mark

MAX_STOCK_RATIO = 1.5
"""The cover curve ends at its first point beyond this multiple of the other curve's largest stock."""
MIN_PLOTTED_FILL_RATE = 0.8
"""Each curve starts at its last point below this, so that the useful range fills the chart."""


def build_tradeoff_chart(result: SimulationResult) -> Chart:
    """Draw fill rate against mean stock for both policies. A curve further up and to the left is better."""
    policies = result.policies.assign(percent=100 * result.policies["fill_rate"])
    configured_rows = policies[policies["is_configured"]]
    min_fill_rate = min(MIN_PLOTTED_FILL_RATE, configured_rows["fill_rate"].min())
    max_stock = MAX_STOCK_RATIO * policies.loc[policies["policy"] == "forecast", "mean_stock"].max()
    marks = []
    for policy, label, color in [("forecast", "Forecast", PALETTE[0]), ("cover", "Steps of cover", PALETTE[1])]:
        rows = policies[(policies["policy"] == policy) & policies["parameter"].notna()]
        is_too_low = rows["fill_rate"].shift(-1) < min_fill_rate
        rows = rows[~is_too_low & ~(rows["mean_stock"].shift(1) > max_stock)]
        points = rows["mean_stock"].to_numpy(), rows["percent"].to_numpy()
        marks += [Mark("line", label, color, *points), Mark("dots", "", color, *points)]
    points = configured_rows["mean_stock"].to_numpy(), configured_rows["percent"].to_numpy()
    marks.append(Mark("dots", "Your service level", PALETTE[4], *points))
    title = f"Fill rate against stock, {result.start} to {result.end}"
    return Chart(title, marks, "Mean stock of a product", "Fill rate, %")
