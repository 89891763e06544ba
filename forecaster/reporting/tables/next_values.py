"""Formats the first rows of a run's forecast, for the terminal."""

from forecaster.reporting.charts.builders import format_interval_label, get_quantile_column_names, iter_largest_series
from forecaster.reporting.tables.formatting import TextTable, count_significant_digits, format_number
from forecaster.runs.run import Run

MAX_ROWS = 8
"""A week of one series, or two steps of each of the four largest."""
CONTEXT_ROWS = 30
"""The latest values, whose variation sets the digits of a series' forecasts."""


def build_next_values_table(run: Run) -> TextTable | None:
    """Return the first steps of the largest series of `run` with their intervals, or None if it has no forecast."""
    if (forecast := run.read_table("forecast")).empty:
        return None
    panel = run.panel
    quantile_columns = get_quantile_column_names(forecast)[: len(run.experiment.quantiles)]
    bound_columns = [quantile_columns[0], quantile_columns[-1]] if len(quantile_columns) > 1 else []
    largest_series = list(iter_largest_series(forecast))
    rows = []
    for series, target, series_rows in largest_series:
        series_index = panel.ids.index(series)
        history = panel.targets[panel.offsets[series_index] :][: panel.observed_lengths[series_index]]
        context = history[-CONTEXT_ROWS:, panel.target_names.index(target)]
        digit_count = count_significant_digits([*context, *series_rows["forecast"]])
        name = ", ".join([series] * bool(run.experiment.series) + [target] * (len(panel.target_names) > 1))
        for row in series_rows.head(MAX_ROWS // len(largest_series)).to_dict("records"):
            interval = " to ".join(format_number(row[column], digit_count) for column in bound_columns)
            rows.append([name, row["time"], format_number(row["forecast"], digit_count), interval])
    title = f"Next values of {panel.target_names[0]}" if len(panel.target_names) == 1 else "Next values"
    if len(rows) < len(forecast):
        title += f" ({len(rows)} of the {len(forecast):,} rows of forecast.csv)"
    header = ["Series", "Time", "Forecast", format_interval_label(bound_columns) if bound_columns else ""]
    return TextTable(title, header, rows).drop_empty_columns()
