"""Formats a comparison as publication tables, in Markdown and LaTeX."""

import math
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from forecaster.comparison.candidate_labels import get_setting_sort_key
from forecaster.comparison.leaderboard import Comparison, Entry, Leaderboard
from forecaster.comparison.significance import SIGNIFICANCE_LEVEL
from forecaster.config.yaml_text import dump_yaml
from forecaster.errors import truncate_text
from forecaster.reporting.tables.conclusions import describe_scored_rows
from forecaster.reporting.tables.formatting import escape_control_characters, escape_markdown, get_metric_label
from forecaster.reporting.tables.leaderboard import get_secondary_metrics

MAX_SETTING_LENGTH = 60
OMITTED_SETTINGS = ("model.type", "model.function", "seed")
SIGNIFICANCE_TEST_NOTE = f"(paired test at {SIGNIFICANCE_LEVEL:.0%}, corrected for all pairs; baselines are not tested)"
LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "…": r"\ldots{}",
}


@dataclass(frozen=True)
class ScoreCell:
    mean: str
    deviation: str = ""
    is_best: bool = False
    is_tied: bool = False


@dataclass(frozen=True)
class PublicationRow:
    labels: list[str]
    scores: list[ScoreCell]


@dataclass(frozen=True)
class PublicationTable:
    caption: str
    labels: list[str]
    metrics: list[str]
    models: list[PublicationRow]
    baselines: list[PublicationRow]
    runs: list[str]
    """The best run of each model's row."""


def build_publication_table(leaderboard: Leaderboard) -> PublicationTable:
    entries = leaderboard.best_seed_entries
    metrics = [leaderboard.metric, *get_secondary_metrics(leaderboard)]
    header, labels = _build_label_columns(entries)
    samples = [[sample.metrics for sample in leaderboard.get_seed_samples(entry)] for entry in entries]
    listed_scores = {
        (row[0], round(row_samples[0][leaderboard.metric], 9)) for row, row_samples in zip(labels, samples, strict=True)
    }
    for baseline in leaderboard.baselines:
        value = baseline.metrics.get(leaderboard.baseline_metric)
        if value is None or (baseline.name, round(value, 9)) not in listed_scores:
            labels.append([baseline.name, *[""] * (len(header) - 1)])
            samples.append([baseline.metrics | {leaderboard.metric: value}])
    columns = [
        _format_score_column([[sample.get(metric) for sample in row_samples] for row_samples in samples])
        for metric in metrics
    ]
    ranking_column = columns[0]
    for index, entry in enumerate(entries):
        # If a baseline is in bold, the best model is marked too, like those not significantly different from it.
        if len(entries) > 1 and entry.verdict != "worse" and entry.is_tested and not ranking_column[index].is_best:
            ranking_column[index] = ScoreCell(ranking_column[index].mean, ranking_column[index].deviation, is_tied=True)
    rows = [PublicationRow(row_labels, list(scores)) for row_labels, *scores in zip(labels, *columns, strict=True)]
    caption = _format_caption(leaderboard, any(score.is_tied for score in ranking_column))
    models = rows[: len(entries)]
    baselines = rows[len(entries) :]
    return PublicationTable(
        caption,
        header,
        list(map(get_metric_label, metrics)),
        models,
        baselines,
        [entry.candidate.name for entry in entries],
    )


def _build_label_columns(entries: list[Entry]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of labels: the model, differing settings, and the run if rows are still ambiguous."""
    paths = dict.fromkeys(path for entry in entries for path in entry.settings if path not in OMITTED_SETTINGS)
    columns = {"Model": list(map(_format_model_name, entries))}
    for path in sorted(paths, key=get_setting_sort_key):
        columns[path] = [
            truncate_text(_format_setting(entry.settings[path]), MAX_SETTING_LENGTH) if path in entry.settings else ""
            for entry in entries
        ]
    if len(set(zip(*columns.values(), strict=True))) < len(entries):
        columns["Run"] = [entry.candidate.name for entry in entries]
    if len(set(counts := _count_seeds(entries))) > 1:
        columns["Seeds"] = list(map(str, counts))
    return list(columns), list(map(list, zip(*columns.values(), strict=True)))


def _format_model_name(entry: Entry) -> str:
    candidate = entry.candidate
    name = candidate.run.experiment.model.label if candidate.run else Path(candidate.name).stem
    return f"{name} with overrides" if candidate.model_path else name


def _format_setting(value: object) -> str:
    return value if isinstance(value, str) else dump_yaml(value, inline=True)


def _count_seeds(entries: list[Entry]) -> list[int]:
    return [int(entry.seeds["count"]) if entry.seeds else 1 for entry in entries]


def _format_score_column(samples: list[list[float | None]]) -> list[ScoreCell]:
    """Format one metric. All rows have the same number of decimals, which gives the median row four digits."""
    values = [[value for value in row_values if value is not None] for row_values in samples]
    means = [statistics.fmean(row_values) for row_values in values if row_values]
    typical_mean = statistics.median_low(means or [1]) or max(means) or 1
    decimals = max(0, 3 - math.floor(math.log10(typical_mean)))

    def format_value(value: float) -> str:
        return f"{value:.{decimals}f}" if value < 1e6 * typical_mean else f"{value:.3g}"

    def build_cell(row_values: list[float]) -> ScoreCell:
        mean = statistics.fmean(row_values)
        return ScoreCell(
            format_value(mean),
            format_value(statistics.stdev(row_values)) if len(row_values) > 1 else "",
            mean == min(means),
        )

    return [build_cell(row_values) if row_values else ScoreCell("") for row_values in values]


def _format_caption(leaderboard: Leaderboard, has_ties: bool) -> str:
    seed_counts = set(_count_seeds(leaderboard.best_seed_entries))
    metric_label = get_metric_label(leaderboard.metric)
    sentences = [
        f"Errors on the {describe_scored_rows(leaderboard)}.",
        f"Models are ranked by {metric_label}; lower is better.",
    ]
    if seed_counts != {1}:
        sentences.append(
            f"Mean ± standard deviation over {max(seed_counts) if len(seed_counts) == 1 else 'the'} seeds."
        )
    sentences.append("Bold is the lowest of its column.")
    if len(leaderboard.best_seed_entries) > 1 and not leaderboard.best_seed_entries[1].is_tested:
        sentences.append("The rows are too few to test the differences.")
    elif has_ties:
        sentences.append(
            f"† marks a model whose {metric_label} is not significantly above "
            f"the best model's {SIGNIFICANCE_TEST_NOTE}."
        )
    elif len(leaderboard.best_seed_entries) > 1:
        sentences.append(
            f"Every other model's {metric_label} is significantly above the best model's {SIGNIFICANCE_TEST_NOTE}."
        )
    return " ".join(sentences)


def format_comparison_markdown(comparison: Comparison) -> str:
    """Return a Markdown document with one table per group of `comparison`."""
    return "\n".join(
        _format_markdown_table(build_publication_table(leaderboard)) for leaderboard in comparison.leaderboards
    )


def _format_markdown_table(table: PublicationTable) -> str:
    def escape_text(text: str) -> str:
        return escape_markdown(escape_control_characters(text))

    def format_cell(score: ScoreCell) -> str:
        numbers = score.mean + f" ± {score.deviation}" * bool(score.deviation)
        return f"**{numbers}**" if score.is_best else numbers + " †" * score.is_tied

    rows = [
        list(map(escape_text, table.labels + table.metrics)),
        [":--"] * len(table.labels) + ["--:"] * len(table.metrics),
        *([*map(escape_text, row.labels), *map(format_cell, row.scores)] for row in table.models + table.baselines),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(
        [*lines, "", escape_text(table.caption), "", f"<!-- Runs, by row: {escape_text(', '.join(table.runs))} -->", ""]
    )


def format_comparison_latex(comparison: Comparison) -> str:
    """Return LaTeX source with one booktabs table per group of `comparison`."""
    tables = [_format_latex_table(build_publication_table(leaderboard)) for leaderboard in comparison.leaderboards]
    return "\n".join([r"% Needs \usepackage{booktabs, graphicx}", *tables])


def escape_latex(text: str) -> str:
    """Escape `text` so that it starts no command, formula, comment or ligature."""
    escaped = "".join(
        LATEX_ESCAPES.get(character, character) for character in escape_control_characters(" ".join(text.split()))
    )
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _format_latex_table(table: PublicationTable) -> str:
    def format_cells(score: ScoreCell) -> str:
        """Use two columns, so that the means align regardless of their suffixes."""
        suffix = rf"\,$\pm$\,{score.deviation}" * bool(score.deviation) + r"$^\dagger$" * score.is_tied
        return " & ".join(rf"\textbf{{{part}}}" if score.is_best and part else part for part in (score.mean, suffix))

    def format_rows(rows: list[PublicationRow]) -> list[str]:
        lines = [" & ".join([*map(escape_latex, row.labels), *map(format_cells, row.scores)]) + r" \\" for row in rows]
        return [r"\midrule", *lines] if rows else []

    header = [
        *map(escape_latex, table.labels),
        *(rf"\multicolumn{{2}}{{c}}{{{escape_latex(name)}}}" for name in table.metrics),
    ]
    return "\n".join(
        [
            f"% Runs, by row: {escape_latex(', '.join(table.runs))}",
            r"\begin{table}[tbp]",
            r"\centering",
            rf"\caption{{{escape_latex(table.caption)}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.labels)}{'r@{}l' * len(table.metrics)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            *format_rows(table.models),
            *format_rows(table.baselines),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )
