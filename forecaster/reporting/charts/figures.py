"""A run's plots as matplotlib figures, for the Python API."""

from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

from matplotlib.figure import Figure

from forecaster.errors import InputError, suggest_choice, truncate_text
from forecaster.reporting.charts import builders
from forecaster.reporting.charts.matplotlib_renderer import build_figure, encode_png
from forecaster.reporting.charts.specification import Chart
from forecaster.runs.run import Run

PLOT_KINDS = ("forecast", "predictions", "loss")
MAX_CHARTS_PER_FIGURE = 20


def build_run_figure(run: Run, kind: str, series: Any, target: Any) -> Figure:
    """Build the figure for `Run.plot`.

    Args:
        run: A finished run.
        kind: One of `PLOT_KINDS`.
        series: One or more series ids, or None for the largest series.
        target: One or more target names, or None for all targets.
    Returns:
        A figure that is not registered with pyplot.
    Raises:
        InputError: If a name is unknown, or the selection exceeds `MAX_CHARTS_PER_FIGURE` charts.
    """
    if kind not in PLOT_KINDS:
        raise InputError(f'kind cannot be "{truncate_text(kind)}". {suggest_choice(kind, PLOT_KINDS)}')
    figure = build_figure(
        [builders.build_loss_chart(run.history)]
        if kind == "loss"
        else _build_selected_charts(run, kind, series, target)
    )
    # A notebook displays a pyplot figure automatically and again as the cell's result. This one displays only once.
    figure._repr_png_ = partial(encode_png, figure)  # type: ignore[attr-defined]
    return figure


def _build_selected_charts(run: Run, kind: str, series: Any, target: Any) -> list[Chart]:
    builder = builders.build_forecast_charts if kind == "forecast" else builders.build_prediction_charts
    build_charts = partial(builder, run.panel)
    table = run.read_table(kind)
    targets = run.experiment.target if target is None else _validate_selection("target", target, run.experiment.target)
    if series is None:
        return build_charts(table[table["target"].isin(targets)])
    pairs = list(product(_validate_selection("series", series, run.panel.ids), targets))
    if len(pairs) > MAX_CHARTS_PER_FIGURE:
        raise InputError(
            f"That is {len(pairs):,} charts, and a figure holds {MAX_CHARTS_PER_FIGURE}. Name fewer series or targets."
        )
    return [
        chart
        for series_id, target_name in pairs
        for chart in build_charts(table[(table["series"] == series_id) & (table["target"] == target_name)])
    ]


def _validate_selection(parameter: str, selection: Any, valid_names: list[str]) -> list[str]:
    names = list(
        map(str, selection if isinstance(selection, Iterable) and not isinstance(selection, str) else [selection])
    )
    if not names:
        raise InputError(f"{parameter} is empty. Name one, or leave it out.")
    for name in names:
        if name not in valid_names:
            raise InputError(f'The run has no {parameter} "{truncate_text(name)}". {suggest_choice(name, valid_names)}')
    return names
