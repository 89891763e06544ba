"""Formats a leaderboard as tables of text, for the terminal, Markdown, notebooks and pages."""

import numpy as np

from forecaster.comparison.candidate_labels import format_setting, get_setting_sort_key
from forecaster.comparison.candidates import Baseline
from forecaster.comparison.leaderboard import Entry, Leaderboard
from forecaster.config.metrics import METRICS
from forecaster.errors import format_count
from forecaster.reporting.tables.conclusions import compute_mean_skill, describe_scored_rows, get_override_label
from forecaster.reporting.tables.formatting import (
    SKILL_HEADING,
    TextTable,
    build_metrics_table,
    format_metric_cell,
    format_number,
    format_skill_cell,
    get_metric_label,
    select_displayed_metrics,
)

GROUP_COLUMN_LABELS = {"origin": "forecast origin"}
OVERRIDE_SUBSET_LABELS = {"all": "All", "overridden": "Overridden", "raised": "Raised", "lowered": "Lowered"}


def get_secondary_metrics(leaderboard: Leaderboard) -> list[str]:
    """Return the metrics in the data's units that are displayed next to the ranking metric."""
    return [
        name
        for name, definition in METRICS.items()
        if definition.optimal_point and definition.pooling == "all" and name != leaderboard.metric
    ]


def build_ranking_table(leaderboard: Leaderboard, has_secondary_metrics: bool = True) -> TextTable:
    """Return one row per seed group, best first, and then one per baseline.

    Skill is measured against the better baseline. `has_secondary_metrics` adds the errors in the data's units,
    unless there are several targets.
    """
    metrics = get_secondary_metrics(leaderboard) if has_secondary_metrics else []
    metrics = select_displayed_metrics(metrics, len(leaderboard.target_names))
    rows = []
    for entry in leaderboard.best_seed_entries:
        scores = leaderboard.compute_mean_scores(entry)
        spread = f" ± {entry.seeds['spread']:.2g}" if entry.seeds else ""
        rows.append(
            [
                _format_row_label(leaderboard, entry),
                format_metric_cell(scores, leaderboard.metric) + spread,
                *(format_metric_cell(scores, metric) for metric in metrics),
                format_skill_cell(compute_mean_skill(leaderboard, entry)),
                *_format_verdict_cells(entry),
            ]
        )
    for baseline in leaderboard.baselines:
        cells = [format_metric_cell(baseline.metrics, metric) for metric in [leaderboard.baseline_metric, *metrics]]
        rows.append([baseline.label, *cells, "", "", "baseline"])
    noun = "run" if leaderboard.split else "forecast"
    scope = "the same" if len(leaderboard.entries) > 1 or leaderboard.split else "these"
    title = f"{format_count(len(leaderboard.entries), noun)} on {scope} {describe_scored_rows(leaderboard)}"
    metric_labels = map(get_metric_label, [leaderboard.metric, *metrics])
    header = [noun.capitalize(), *metric_labels, SKILL_HEADING, "From best (95%)", "Verdict"]
    return TextTable(title, header, rows).drop_empty_columns()


def _format_row_label(leaderboard: Leaderboard, entry: Entry) -> str:
    if entry.seeds:
        return f"{entry.label} ({entry.seeds['count']} seeds)"
    run_count = sum(other.seed_group == entry.seed_group for other in leaderboard.entries)
    return f"{entry.label} ({run_count} alike)" if run_count > 1 else entry.label


def _format_verdict_cells(entry: Entry) -> list[str]:
    """Return two cells: the difference from the best, and the verdict."""
    if entry.difference is None or entry.verdict == "best":
        return ["", entry.verdict]
    if entry.difference.margin is None:
        return [f"{entry.difference.mean:+.3g}", f"{entry.verdict} (untested)"]
    return [f"{entry.difference.mean:+.3g} ± {entry.difference.margin:.2g}", entry.verdict]


def build_sources_table(leaderboard: Leaderboard) -> TextTable:
    """Return the path and all differing settings of every entry, each seed included."""

    def format_settings(entry: Entry) -> str:
        paths = sorted(entry.settings.keys() - {"model.type"}, key=lambda path: (get_setting_sort_key(path), path))
        return " ".join(format_setting(path, entry.settings[path]) for path in paths)

    rows = [[entry.label, entry.candidate.path, format_settings(entry)] for entry in leaderboard.entries]
    return TextTable("What each label stands for", ["Label", "Path", "Differs in"], rows).drop_empty_columns()


def build_all_metrics_table(leaderboard: Leaderboard) -> TextTable:
    """Return one row per metric, and a column for each seed group and baseline."""
    columns = [(entry.label, leaderboard.compute_mean_scores(entry)) for entry in leaderboard.best_seed_entries]
    columns += [(baseline.label, baseline.metrics) for baseline in leaderboard.baselines]
    return build_metrics_table("All metrics", columns, select_displayed_metrics(METRICS, len(leaderboard.target_names)))


def build_override_tables(leaderboard: Leaderboard) -> list[TextTable]:
    """Return a table for each forecast with overrides, which compares it with the model's own forecast."""
    tables = []
    for value in leaderboard.overrides:
        rows = [
            [
                OVERRIDE_SUBSET_LABELS[name],
                f"{subset.count:,}",
                format_number(subset.model_score),
                format_number(subset.override_score),
                "" if subset.value_added is None else f"{subset.value_added:+.0%}",
                f"{subset.improved_count:,}",
            ]
            for name, subset in value.subsets.items()
        ]
        title = f"{get_metric_label(value.metric)} before and after overrides: {get_override_label(leaderboard, value)}"
        tables.append(TextTable(title, ["Values", "Count", "Before", "After", "Value added", "Closer"], rows))
    return tables


def build_grouped_tables(leaderboard: Leaderboard, limit: int | None = None) -> list[TextTable]:
    """Build the tables of the ranking metric by step, series, origin, target and level, and of MAE by target.

    Args:
        leaderboard: The result of `compare` or `score`.
        limit: The maximum row count per table, or None. It keeps the series on which the first entry is worst, the
            latest origins, and otherwise the first groups.
    Returns:
        The tables of each grouping column that has more than one group.
    """
    return [
        _build_grouped_table(leaderboard, column, metric, limit)
        for column in leaderboard.group_columns
        if len(leaderboard.row_labels[column].cat.categories) > 1
        for metric in dict.fromkeys([leaderboard.metric, "mae"] if column == "target" else [leaderboard.metric])
    ]


def _build_grouped_table(leaderboard: Leaderboard, column: str, metric: str, limit: int | None) -> TextTable:
    score_columns = _list_score_columns(leaderboard, column, metric)
    scores = [leaderboard.compute_group_scores(scored, column, name) for _, scored, name in score_columns]
    group_name = GROUP_COLUMN_LABELS.get(column, column)
    title = f"{get_metric_label(metric)} by {group_name}"
    indices = np.arange(group_count := len(scores[0]))
    if limit and group_count > limit:
        if column == "series":
            indices = np.argsort(-scores[0].to_numpy(), kind="stable")[:limit]
            title += f", the worst {limit} of {group_count:,} for {leaderboard.entries[0].label}"
        else:
            indices = indices[-limit:] if column == "origin" else indices[:limit]
            title += f", the {'latest' if column == 'origin' else 'first'} {limit} of {group_count:,}"
    columns = [(group_name.capitalize(), list(scores[0].index[indices]))]
    for (heading, _, name), values in zip(score_columns, scores, strict=True):
        columns.append((heading, [format_metric_cell({name: value}, name) for value in values.iloc[indices]]))
    counts = np.bincount(leaderboard.row_labels[column].cat.codes)[indices]
    if np.ptp(counts):
        columns.append(("Values", [f"{count:,}" for count in counts]))
    else:
        title += f" ({format_count(int(counts[0]), 'value')} each)"
    header, cells = zip(*columns, strict=True)
    return TextTable(title, list(header), list(map(list, zip(*cells, strict=True))))


def _list_score_columns(leaderboard: Leaderboard, column: str, metric: str) -> list[tuple[str, Entry | Baseline, str]]:
    """Return the heading, the forecast and the metric of each column of scores in the table by `column`."""
    baselines = [baseline for baseline in leaderboard.baselines if f"by_{column}" in baseline.metrics]
    forecasts: list[Entry | Baseline] = [*leaderboard.best_seed_entries, *baselines]
    score_columns = [(forecast.label, forecast, metric) for forecast in forecasts]
    if leaderboard.split or metric != leaderboard.metric:
        return score_columns
    # Issued forecasts have no report of their own, so the table also has the first one's bias and coverage.
    best = leaderboard.entries[0]
    names = select_displayed_metrics(["bias", "coverage"], 1 if column == "target" else len(leaderboard.target_names))
    return score_columns + [
        (f"{get_metric_label(name)} of {best.label}", best, name)
        for name in names
        if best.metrics.get(name) is not None
    ]


def build_detail_tables(leaderboard: Leaderboard, limit: int | None = None) -> list[TextTable]:
    """Return the tables that follow the ranking: overrides, all metrics, and `build_grouped_tables` with `limit`."""
    tables = [*build_override_tables(leaderboard), build_all_metrics_table(leaderboard)]
    return tables + build_grouped_tables(leaderboard, limit)
