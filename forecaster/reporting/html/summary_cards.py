"""The summary cards at the top of a report: the forecast, its reliability, and the flagged series."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.errors import format_count
from forecaster.reporting.charts.time_axis import format_local_time
from forecaster.reporting.html.page_data import Evaluation
from forecaster.reporting.html.payload import PageData
from forecaster.reporting.tables.formatting import (
    SPLIT_NAMES,
    TextTable,
    format_number,
    format_result_lines,
    get_metric_label,
    get_model_scores,
)
from forecaster.reporting.tables.series_summary import (
    compute_relative_change,
    describe_flags,
    select_flagged_series,
)
from forecaster.runs.run import Run

MAX_CARD_SERIES = 3
MAX_CARD_TARGETS = 3
MAX_TABLE_SERIES = 15
MIN_SCORED_VALUES = 20
MIN_SKILL = 0.02
NAIVE_EXPLANATION = "Naive repeats the last value, and seasonal naive the last season."


@dataclass(frozen=True)
class SummaryCard:
    title: str
    headline: str
    lines: list[str]
    rating: str = ""
    """The CSS class: "good", "mixed", "poor" or empty."""
    series_links: list[tuple[str, str, str]] = field(default_factory=list)
    """The URL fragment, name and description of each linked series."""
    explanation: str = ""
    """What `headline` means."""


def build_summary_cards(run: Run, evaluation: Evaluation, page_data: PageData) -> list[SummaryCard]:
    return [
        _build_forecast_card(run, page_data),
        _build_reliability_card(evaluation),
        *([_build_flagged_series_card(evaluation, page_data)] if len(page_data.series_summary) > 1 else []),
    ]


def _build_forecast_card(run: Run, page_data: PageData) -> SummaryCard:
    if run.read_table("forecast").empty:
        notices = [line for line in run.record.notices if line.startswith("No forecast")]
        return SummaryCard("Forecast", "None yet", notices, "mixed")
    target_count = min(len(page_data.targets), MAX_CARD_TARGETS)
    (headline, lines), *other_targets = (_describe_forecast(run, page_data, index) for index in range(target_count))
    for value_text, (subject, *comparisons) in other_targets:
        lines += [f"{subject.removesuffix('.')}: {value_text}.", *comparisons]
    return SummaryCard("Forecast", headline, lines)


def _describe_forecast(run: Run, page_data: PageData, target_index: int) -> tuple[str, list[str]]:
    """Return one value for the forecast of a target, and the sentences that describe it.

    Additive targets are summed; others, such as a temperature, are averaged.
    """
    experiment = run.experiment
    table = page_data.series_summary
    target_count = len(page_data.targets)
    table = table[(table.index % target_count == target_index) & table["forecast_mean"].notna()]
    largest_key = int(table["size"].idxmax())
    times = page_data.tables["future"].frame["time"][page_data.tables["future"].keys == largest_key]
    step_count = len(times)
    is_additive = (
        experiment.hierarchy or experiment.totals or experiment.aggregate == "sum" or experiment.absent == "zero"
    )
    if is_additive and experiment.point == "mean":
        table = included = table[get_bottom_level_mask(run.panel)[table.index // target_count]]
        factor = step_count
        subject = f"Sum of {page_data.targets[target_index]}" + f" in {len(table):,} series" * (len(table) > 1)
    else:
        included = table.loc[[largest_key]]
        factor = 1
        subject = "Average of " * (step_count > 1) + page_data.format_series_name(largest_key)
        subject += ", the largest series," * (len(table) > 1)
    time_zone = page_data.settings["timeZone"]
    first_time, last_time = (format_local_time(times.iloc[index], time_zone) for index in (0, -1))
    period = f"from {first_time} to {last_time}" if step_count > 1 else f"at {first_time}"
    lines = [f"{subject} {period}" + f" ({time_zone})" * bool(time_zone) + "."]
    digits = int(page_data.series_summary.loc[largest_key, "digits"])
    forecast_mean = included["forecast_mean"].sum()
    if not np.isnan(recent_mean := included["recent_mean"].sum(min_count=1)):
        noise = np.sqrt(np.square(included["typical_change"]).sum())
        change = float(compute_relative_change(forecast_mean, recent_mean, noise, included["is_signed"].any()))
        difference = factor * (forecast_mean - recent_mean)
        change_text = f"{'+' * bool(difference >= 0)}{format_number(difference)}"
        change_text += f", or {change:+.1%}" * (not np.isnan(change))
        steps_text = format_count(step_count, "step").removeprefix("1 ")
        lines.append(f"Against {format_number(factor * recent_mean, digits)} in the last {steps_text} ({change_text}).")
    if (changes := table["relative_change"]).count() > max(1, len(table) / 2):
        lines.append(f"The change in a typical series is {changes.median():+.1%}.")
    return format_number(factor * forecast_mean, digits), lines


def _build_reliability_card(evaluation: Evaluation) -> SummaryCard:
    metrics = evaluation.run.metrics
    record = evaluation.run.record
    split = evaluation.split
    title = "Can it be trusted?"
    lines = format_result_lines(metrics, evaluation.run.experiment.objective)
    if not (scores := metrics[split]):
        notices = [line for line in record.notices if "no scores of its own" in line]
        return SummaryCard(title, "Not tested", record.account or notices or lines, "mixed")
    lines = [line for line in lines if line.startswith("By ")]
    if evaluation.source_name:
        title += " By its source run"
        lines.insert(0, f"This refit has no scores of its own. These are the scores of {evaluation.source_name}.")
    if not record.account or len(scores["by_target"]) > 1:
        lines += _describe_errors(scores, SPLIT_NAMES[split])
    lines += record.account
    headline, rating, explanation = _compute_verdict(evaluation)
    return SummaryCard(title, headline, lines, rating, explanation=f"{explanation} {NAIVE_EXPLANATION}")


def _describe_errors(scores: dict[str, Any], split_name: str) -> list[str]:
    """Targets differ in units, so each has its own sentence."""
    count_text = format_count(scores["count"], f"{split_name} value")
    target_scores = {target: entry for target, entry in scores["by_target"].items() if entry["mae"] is not None}
    has_several_targets = len(scores["by_target"]) > 1
    lines = [f"It was scored on {count_text}."] * has_several_targets
    for target, entry in list(target_scores.items())[:MAX_CARD_TARGETS]:
        subject = f"For {target}" if has_several_targets else f"On {count_text}"
        wape_text = f", or {entry['wape']:.1f}% of their size" if entry.get("wape") is not None else ""
        lines.append(f"{subject}, it was off by {format_number(entry['mae'])} on average{wape_text}.")
    if (omitted_count := len(target_scores) - MAX_CARD_TARGETS) > 0:
        lines.append(f"See Scores for {format_count(omitted_count, 'more target')}.")
    if scores.get("coverage") is not None:
        lines.append(f"Its {scores['nominal_coverage']:.0%} interval held {scores['coverage']:.0%} of the values.")
    return lines


def _compute_verdict(evaluation: Evaluation) -> tuple[str, str, str]:
    """Return the verdict, its rating and its explanation."""
    metrics = evaluation.run.metrics
    record = evaluation.run.record
    scores = get_model_scores(metrics, evaluation.split)
    score = scores[evaluation.metric]
    baseline_score = min(baseline[evaluation.split][evaluation.metric] for baseline in metrics["baselines"].values())
    if score > baseline_score * (1 + MIN_SKILL) + 1e-9:
        return (
            "Worse than a naive forecast",
            "poor",
            f"This verdict means that a naive forecast has over {MIN_SKILL:.0%} less error.",
        )
    if record.needs_refit:
        return (
            "It needs a refit",
            "poor",
            "This verdict means that its recent errors are significantly above those of its test.",
        )
    if score >= baseline_score * (1 - MIN_SKILL):
        explanation = (
            f"This verdict means that its error is within {MIN_SKILL:.0%} of that of the better naive forecast."
        )
        return "No better than a naive forecast", "mixed", explanation
    if scores["count"] < MIN_SCORED_VALUES:
        return "Too few values to tell", "mixed", f"A verdict needs {MIN_SCORED_VALUES} scored values."
    explanation = f"This verdict means that it has over {MIN_SKILL:.0%} less error than both naive forecasts."
    if record.findings:
        return f"Beats naive, with {format_count(len(record.findings), 'warning')}", "mixed", explanation
    return "Beats the naive forecasts", "good", explanation


def _build_flagged_series_card(evaluation: Evaluation, page_data: PageData) -> SummaryCard:
    summary = page_data.series_summary
    flagged = select_flagged_series(summary)
    title = "Needs a look"
    lines = [f"Past errors are those of {evaluation.source_name}."] if evaluation.source_name else []
    is_scored = summary["mae"].notna().any()
    criteria = "a lasting bias, unusually large errors, too narrow an interval, or " if is_scored else ""
    explanation = f"A series is flagged for {criteria}a forecast far from its latest values."
    if "alert_rank" in summary:
        lines, explanation = [], "A series is flagged if this update has an alert for it, the most costly first."
    elif not is_scored:
        lines.append("There are no scored rows, so bias and errors are unknown.")
        if flagged.empty:
            return SummaryCard(title, "Errors not checked", lines, "mixed", explanation=explanation)
    if flagged.empty:
        return SummaryCard(title, "None stands out", lines, "good", explanation=explanation)
    links = [
        (page_data.format_series_fragment(row.Index), page_data.format_series_name(row.Index), describe_flags(row))
        for row in flagged[:MAX_CARD_SERIES].itertuples()
    ]
    return SummaryCard(title, f"{len(flagged):,} of {len(summary):,} series", lines, "mixed", links, explanation)


def build_series_error_table(page_data: PageData, metric: str) -> TextTable | None:
    """Build the static table for pages without JavaScript: flagged series first, then those with the largest error."""
    table = page_data.series_summary[page_data.series_summary["mae"].notna()]
    if len(table) < 2:
        return None
    keys = (
        select_flagged_series(table)
        .index.append(table["error"].sort_values(ascending=False).index)
        .unique()[:MAX_TABLE_SERIES]
    )
    cells = [
        [
            page_data.format_series_name(row.Index),
            format_number(row.size, row.digits),
            *map(format_number, (row.error, row.mae, row.bias)),
            describe_flags(row),
        ]
        for row in table.loc[keys].itertuples()
    ]
    title = (
        "Error by series"
        if len(table) <= MAX_TABLE_SERIES
        else f"The {MAX_TABLE_SERIES} worst of {len(table):,} series"
    )
    return TextTable(title, ["Series", "Size", get_metric_label(metric), "MAE", "Bias %", "Needs a look"], cells)
