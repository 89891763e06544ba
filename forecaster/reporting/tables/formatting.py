"""Formats metrics as text tables, shared by the terminal, Markdown and HTML output."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forecaster.config.metrics import METRICS, Objective
from forecaster.errors import format_count
from forecaster.scoring.metrics import Scores, compute_skill, get_evaluation_split

MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*\[\]<>|&$~@]|\b_|_\b|:(?=//)|(?<=www)\.|^[#+-](?![\d.])|(?<=^\d)[.)](?= )")
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SPLIT_NAMES = {"val": "validation", "test": "test"}
SKILL_HEADING = "Skill"
RELATIVE_ROW_METRICS = ("mape", "smape", "coverage")
"""These are pooled over all rows, but each row's term has no unit."""
SUMMARY_METRICS = [name for name, metric in METRICS.items() if metric.is_in_summary]
MAX_DISPLAYED_TARGETS = 20
"""A longer table would push the other results off the screen. metrics.json has every target."""
DEFAULT_OBJECTIVE = Objective("mean")
MIN_SIGNIFICANT_DIGITS = 4
MAX_SIGNIFICANT_DIGITS = 7
"""Networks compute in float32, whose further digits are rounding noise."""
RANGE_DIGITS = 2
"""The digits in which the smallest and the largest of a set of values differ once they are formatted."""


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    def is_numeric(self, column: int) -> bool:
        return column > 0 and all(re.match(r"[-+]?\d|undefined|$", row[column]) for row in self.rows)

    @property
    def numeric_columns(self) -> list[bool]:
        return list(map(self.is_numeric, range(len(self.header))))

    def select_columns(self, indices: Sequence[int]) -> TextTable:
        header, *rows = ([row[index] for index in indices] for row in [self.header, *self.rows])
        return TextTable(self.title, header, rows)

    def drop_empty_columns(self) -> TextTable:
        return self.select_columns([index for index in range(len(self.header)) if any(row[index] for row in self.rows)])

    def to_markdown(self) -> str:
        def format_row(cells: list[str]) -> str:
            return f"| {' | '.join(map(escape_markdown, cells))} |\n"

        header = f"{format_row(self.header)}|{'---|' * len(self.header)}\n"
        return f"{escape_markdown(self.title)}\n\n{header}{''.join(map(format_row, self.rows))}"


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters replaced by their escape sequences."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that it starts no emphasis, link, tag, heading or list."""
    return MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def get_metric_label(metric: str) -> str:
    """Return the display name of the metric named `metric`."""
    return METRICS[metric].label


def format_number(value: float | None, digit_count: int = MIN_SIGNIFICANT_DIGITS) -> str:
    """Format `value` with `digit_count` significant digits, but every integer digit. None and NaN are "undefined"."""
    if value is None or value != value:
        return "undefined"
    return f"{value:,.0f}" if 10 ** (digit_count - 1) <= abs(value) < 1e12 else f"{value:,.{digit_count}g}"


def count_significant_digits(values: Iterable[float]) -> int:
    """Return the digits that resolve the differences between `values`, such as 6 for rates from 1.089 to 1.090."""
    finite_values = [value for value in values if math.isfinite(value)]
    if not finite_values or not (value_range := max(finite_values) - min(finite_values)):
        return MAX_SIGNIFICANT_DIGITS
    shared_digits = math.floor(math.log10(max(map(abs, finite_values)))) - math.floor(math.log10(value_range))
    return min(max(shared_digits + RANGE_DIGITS + 1, MIN_SIGNIFICANT_DIGITS), MAX_SIGNIFICANT_DIGITS)


def format_metric_cell(scores: Scores, metric: str) -> str:
    if metric not in scores:
        return ""
    value = scores[metric]
    is_fraction = METRICS[metric].is_fraction and value is not None and not math.isnan(value)
    return f"{value:.0%}" if is_fraction else format_number(value)


def select_displayed_metrics(metrics: Iterable[str], target_count: int) -> list[str]:
    """Return `metrics`, without those that would add up the different units of several targets."""
    return [
        name for name in metrics if target_count == 1 or METRICS[name].pooling != "all" or name in RELATIVE_ROW_METRICS
    ]


def build_metrics_table(title: str, columns: Sequence[tuple[str, Scores]], metrics: Iterable[str]) -> TextTable:
    """Build a table with a row for each of `metrics` that any of `columns`, pairs of a heading and scores, has."""
    rows = []
    for metric in metrics:
        if any(cells := [format_metric_cell(scores, metric) for _, scores in columns]):
            rows.append([get_metric_label(metric), *cells])
        if metric == "coverage" and any(nominals := [scores.get("nominal_coverage") for _, scores in columns]):
            rows.append(["Nominal coverage", *(f"{nominal:.0%}" if nominal else "" for nominal in nominals)])
    return TextTable(title, ["", *(heading for heading, _ in columns)], rows)


def build_breakdown_table(
    title: str, group_heading: str, scores_by_group: Mapping[str, Scores], metrics: Sequence[str] = SUMMARY_METRICS
) -> TextTable:
    """Build a table with a row for each group, and a column for each of `metrics` that any group has."""
    rows = [
        [name, *(format_metric_cell(scores, metric) for metric in metrics)] for name, scores in scores_by_group.items()
    ]
    return TextTable(title, [group_heading, *map(get_metric_label, metrics)], rows).drop_empty_columns()


def build_result_tables(
    metrics: dict[str, Any], model: str, objective: Objective = DEFAULT_OBJECTIVE, names: Sequence[str] | None = None
) -> list[TextTable]:
    """Build the tables of a run's test scores or, without a test split, its validation scores.

    Args:
        metrics: The run's `metrics`.
        model: The model's label, used as a column heading.
        objective: Selects the metric by which folds are compared with the baselines.
        names: The metrics to display, or None for all. With several targets, those that have a unit are displayed
            only by target.
    Returns:
        The overall table, then any by target, level, total and fold. Empty if the run has no scores.
    """
    split = get_evaluation_split(metrics)
    if not (scores := metrics[split]):
        return []
    targets = scores["by_target"]
    columns = [(model, scores), *((name, item[split]) for name, item in metrics["baselines"].items() if name != model)]
    title = f"{SPLIT_NAMES[split].title()} rows ({scores['count']:,} values)"
    tables = [build_metrics_table(title, columns, select_displayed_metrics(names or METRICS, len(targets)))]
    if len(targets) > 1:
        baselines = {name: baseline[split] for name, baseline in metrics["baselines"].items()}
        tables.append(_build_target_table(scores, baselines, objective, names or SUMMARY_METRICS))
    pooled_metrics = select_displayed_metrics(names or SUMMARY_METRICS, len(targets))
    if levels := scores.get("by_level"):
        tables.append(build_breakdown_table("By level", "Level", levels, pooled_metrics))
    if totals := scores.get("totals"):
        scores_by_total = {format_count(int(steps), "step"): total_scores for steps, total_scores in totals.items()}
        tables.append(build_breakdown_table("Totals", "Sum of", scores_by_total, pooled_metrics))
    folds = {f"{fold['start']} to {fold['end']}": fold for fold in metrics.get("folds", [])}
    # The folds of a run of format 1 or 2 have no baselines.
    has_fold_baselines = any("baselines" in fold for fold in folds.values())
    if has_fold_baselines:
        tables.append(_build_fold_baselines_table(folds, model, objective.select_primary_metric(scores)))
    if folds and not (names and has_fold_baselines):
        tables.append(build_breakdown_table("By fold", "Test rows", folds, pooled_metrics))
    return tables


def _build_target_table(
    scores: Scores, baselines: Mapping[str, Scores], objective: Objective, metrics: Sequence[str]
) -> TextTable:
    targets = dict([*scores["by_target"].items()][:MAX_DISPLAYED_TARGETS])
    title = "By target" if len(targets) == len(scores["by_target"]) else f"The first {len(targets)} targets"
    table = build_breakdown_table(title, "Target", targets, metrics)
    table.header.append(SKILL_HEADING)
    for row, (target, target_scores) in zip(table.rows, targets.items(), strict=True):
        target_baselines = {name: baseline["by_target"][target] for name, baseline in baselines.items()}
        metric = objective.select_primary_metric(target_scores)
        row.append(format_skill_cell(compute_baseline_skill(target_scores, target_baselines, metric)))
    return table


def _build_fold_baselines_table(folds: Mapping[str, Scores], model: str, metric: str) -> TextTable:
    baseline_names = list(next(iter(folds.values()))["baselines"])
    rows = []
    for name, fold in folds.items():
        cells = [format_metric_cell(scores, metric) for scores in [fold, *fold["baselines"].values()]]
        rows.append([name, *cells, format_skill_cell(compute_baseline_skill(fold, fold["baselines"], metric))])
    header = ["Test rows", model, *(name.replace("_", " ") for name in baseline_names), SKILL_HEADING]
    return TextTable(f"{get_metric_label(metric)} by fold, beside the baselines", header, rows)


def format_skill_cell(skills: Mapping[str, float]) -> str:
    """Format the skill against the better baseline, which is the lowest of `skills`."""
    return f"{min(skills.values()):+.0%}" if skills else ""


def compute_baseline_skill(scores: Scores, baselines: Mapping[str, Scores], metric: str) -> dict[str, float]:
    """Return the skill of `scores` against each of `baselines` for which it is defined."""
    skills = {name: compute_skill(scores.get(metric), baseline.get(metric)) for name, baseline in baselines.items()}
    return {name: skill for name, skill in skills.items() if skill is not None}


def describe_skill(skill: float) -> str:
    return "the same as" if abs(skill) < 5e-4 else f"{abs(skill):.1%} {'better' if skill > 0 else 'worse'} than"


def describe_baseline_skill(skills: Mapping[str, float]) -> str:
    """Return a phrase such as "12.0% better than naive and 3.1% worse than seasonal naive"; empty without `skills`."""
    return " and ".join(f"{describe_skill(skill)} {name.replace('_', ' ')}" for name, skill in skills.items())


def get_model_scores(metrics: Mapping[str, Scores], split: str) -> Scores:
    """Return the scores of the model's own points in `split`. Only an update, which has one split, has overrides."""
    return metrics.get("before_overrides", metrics[split])


def format_result_lines(metrics: dict[str, Any], objective: Objective, names: Sequence[str] | None = None) -> list[str]:
    """Summarize a run's scores in sentences.

    Args:
        metrics: The run's `metrics`.
        objective: Selects the metric by which the model is compared with the baselines.
        names: The metrics that are displayed, or None for all.
    Returns:
        The skill against the baselines, then one sentence per metric that is undefined for some values.
    """
    split = get_evaluation_split(metrics)
    if not (scores := metrics[split]):
        return ["There are no validation or test rows, so nothing is scored."]
    metric = objective.select_primary_metric(scores)
    baselines = {name: baseline[split] for name, baseline in metrics["baselines"].items()}
    skill_text = describe_baseline_skill(compute_baseline_skill(get_model_scores(metrics, split), baselines, metric))
    subject = "the model before overrides" if "before_overrides" in metrics else "the model"
    lines = [f"By {get_metric_label(metric)}, {subject} is {skill_text}."] if skill_text else []
    for name, undefined_count in scores["undefined"].items():
        if (reason := METRICS[name].undefined_where) and name in (names or METRICS):
            lines.append(
                f"{name.upper()} is undefined for {undefined_count:,} of {scores['count']:,} values, where {reason}; "
                "they are left out."
            )
    return lines
