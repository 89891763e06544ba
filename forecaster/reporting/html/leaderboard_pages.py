"""Renders the HTML page of `compare` and `score`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.comparison.candidates import Baseline
from forecaster.comparison.leaderboard import Comparison, Entry, Leaderboard
from forecaster.reporting.charts import builders
from forecaster.reporting.charts.specification import ACTUAL_COLOR, NAIVE_COLOR, PALETTE, Chart, Mark, MarkKind
from forecaster.reporting.charts.time_axis import get_axis_zone
from forecaster.reporting.html.page_data import build_candidates_page_data
from forecaster.reporting.html.payload import MAX_PAYLOAD_BYTES, PagePayload, build_payload
from forecaster.reporting.html.rendering import render_template
from forecaster.reporting.tables.conclusions import format_conclusion
from forecaster.reporting.tables.formatting import TextTable, get_metric_label
from forecaster.reporting.tables.leaderboard import (
    GROUP_COLUMN_LABELS,
    build_all_metrics_table,
    build_grouped_tables,
    build_override_tables,
    build_ranking_table,
    build_sources_table,
)

MAX_PAGE_TABLE_ROWS = 100
"""The explorer has the scores of further series."""


@dataclass(frozen=True)
class LeaderboardSection:
    """The part of the page that displays one leaderboard."""

    conclusion: str
    ranking: TextTable
    verdicts: set[str]
    """The verdicts that occur in `ranking`, and so need an explanation."""
    has_origins: bool
    override_tables: list[TextTable]
    explorer: PagePayload
    static_charts: list[Chart]
    error_charts: list[Chart]
    score_tables: list[TextTable]
    sources: TextTable


def render_leaderboard_page(comparison: Comparison) -> str:
    """Return one offline page, with a section for each leaderboard of `comparison`."""
    leaderboards = comparison.leaderboards
    sections = [_build_section(leaderboard, MAX_PAYLOAD_BYTES / len(leaderboards)) for leaderboard in leaderboards]
    is_comparison = leaderboards[0].split is not None
    return render_template(
        "leaderboard.html",
        title="Comparison" if is_comparison else "Scorecard",
        sections=sections,
        notices=comparison.notices,
        remedy="" if is_comparison else "A scorecard written as .csv has the scores of all.",
    )


def _build_section(leaderboard: Leaderboard, max_payload_bytes: float) -> LeaderboardSection:
    entries = leaderboard.best_seed_entries
    run = next((entry.candidate.run for entry in entries if entry.candidate.run), None)
    time_zone = get_axis_zone(run.panel.timeline) if run else None
    page_data = build_candidates_page_data(
        leaderboard.row_labels,
        [(_format_best_seed_label(entry), entry.candidate.rows) for entry in entries],
        leaderboard.metric,
        _list_series_levels(leaderboard),
        time_zone,
    )
    error_charts = [
        _build_error_chart(leaderboard, column, time_zone)
        for column in ("step", "origin")
        if column in leaderboard.group_columns and len(leaderboard.row_labels[column].cat.categories) > 1
    ]
    return LeaderboardSection(
        format_conclusion(leaderboard),
        build_ranking_table(leaderboard, has_secondary_metrics=False),
        {entry.verdict for entry in entries} | {"baseline" for _ in leaderboard.baselines},
        leaderboard.has_origins,
        build_override_tables(leaderboard),
        build_payload(page_data, max_payload_bytes),
        _build_forecast_charts(leaderboard, time_zone),
        error_charts + _build_loss_charts(leaderboard),
        [build_all_metrics_table(leaderboard), *build_grouped_tables(leaderboard, MAX_PAGE_TABLE_ROWS)],
        build_sources_table(leaderboard),
    )


def _format_best_seed_label(entry: Entry) -> str:
    return f"{entry.label} (best seed)" if entry.seeds else entry.label


def _list_series_levels(leaderboard: Leaderboard) -> list[str]:
    """Return the hierarchy level by series index, or an empty list without a hierarchy."""
    if "level" not in leaderboard.row_labels:
        return []
    rows = leaderboard.entries[0].candidate.rows
    levels = np.full(rows.scale.shape[1], "", object)
    levels[rows.series] = leaderboard.row_labels["level"]
    return list(levels)


def _describe_selection(entry_count: int) -> str:
    """Return the end of the title of a chart that has a color for only the best entries."""
    return f", the best {len(PALETTE)} of {entry_count}" if entry_count > len(PALETTE) else ""


def _build_forecast_charts(leaderboard: Leaderboard, time_zone: str | None) -> list[Chart]:
    """Build the charts for a browser without scripts. They have no intervals, since several would overlap."""
    entries = leaderboard.best_seed_entries
    best_rows = entries[0].candidate.rows
    table = leaderboard.row_labels.assign(step=best_rows.step, actual=best_rows.actual)
    charts = []
    for series, target, rows in builders.iter_largest_series(table):
        marks = [builders.build_actual_mark(rows, time_zone)]
        for entry, color in zip(entries, PALETTE, strict=False):
            points = entry.candidate.rows.forecast[rows.index]
            marks += builders.build_forecast_marks(rows.assign(forecast=points), _format_best_seed_label(entry), color)
        title = builders.format_chart_title(series, target) + _describe_selection(len(entries))
        charts.append(builders.build_recent_chart(title, marks))
    return charts


def _build_error_chart(leaderboard: Leaderboard, column: str, time_zone: str | None) -> Chart:
    """Chart the ranking metric by `column`, "step" or "origin"."""
    entries = leaderboard.best_seed_entries
    baselines = [baseline for baseline in leaderboard.baselines if f"by_{column}" in baseline.metrics]
    colored: list[tuple[Entry | Baseline, str]] = [*zip(entries, PALETTE, strict=False)]
    colored += zip(baselines, (NAIVE_COLOR, ACTUAL_COLOR), strict=False)
    marks = []
    for scored, color in colored:
        scores = leaderboard.compute_group_scores(scored, column, leaderboard.metric)
        kind: MarkKind = "dashed" if isinstance(scored, Baseline) else "line"
        labels = pd.Series(scores.index, dtype="category")
        zone = time_zone if column == "origin" else None
        marks.append(builders.build_time_mark(kind, scored.label, color, labels, scores.to_numpy(), zone))
    name = GROUP_COLUMN_LABELS.get(column, column)
    return Chart(
        f"Error by {name}{_describe_selection(len(entries))}", marks, name, get_metric_label(leaderboard.metric)
    )


def _build_loss_charts(leaderboard: Leaderboard) -> list[Chart]:
    """Return the chart of the networks' loss curves, if `leaderboard` compares their training."""
    entries = leaderboard.best_seed_entries if leaderboard.split else []
    marks = []
    for entry, color in zip(entries, PALETTE, strict=False):
        if entry.candidate.run and len(history := entry.candidate.run.history) and "member" not in history:
            losses = history["val_loss" if history["val_loss"].notna().any() else "loss"].to_numpy(float)
            marks.append(Mark("line", _format_best_seed_label(entry), color, history["epoch"].to_numpy(), losses))
    title = f"Validation loss, each in its own units{_describe_selection(len(entries))}"
    return [Chart(title, marks, "epoch")] if marks else []
