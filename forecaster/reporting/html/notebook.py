"""Displays runs, checks and comparisons in a notebook and in the Python REPL."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from forecaster.comparison.leaderboard import Comparison
from forecaster.errors import format_count
from forecaster.reporting.tables.conclusions import format_conclusion
from forecaster.reporting.tables.formatting import (
    SPLIT_NAMES,
    TextTable,
    build_breakdown_table,
    escape_control_characters,
    format_number,
    format_result_lines,
    get_metric_label,
)
from forecaster.reporting.tables.leaderboard import build_ranking_table
from forecaster.reporting.tables.leaderboard_documents import build_comparison_frame
from forecaster.runs.run import Run
from forecaster.scoring.metrics import get_evaluation_split


@dataclass(frozen=True)
class NotebookView:
    """Tables and paragraphs in display order, followed by highlighted notes."""

    blocks: list[TextTable | str]
    notes: list[str]

    def to_html(self) -> str:
        # A lazy import, since `to_text` does not need Jinja.
        from forecaster.reporting.html.rendering import (
            render_template,
        )

        return render_template("notebook.html", view=self)

    def to_text(self) -> str:
        blocks = [*self.blocks, *(f"Note: {note}" for note in self.notes)]
        return "\n".join(
            escape_control_characters(block) if isinstance(block, str) else _format_aligned_table(block)
            for block in blocks
        )


def _format_aligned_table(table: TextTable) -> str:
    rows = [list(map(escape_control_characters, row)) for row in [table.header, *table.rows] if any(row)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justifiers = [str.rjust if table.is_numeric(index) else str.ljust for index in range(len(widths))]
    lines = [
        "  ".join(justifiers[index](cell, widths[index]) for index, cell in enumerate(row)).rstrip() for row in rows
    ]
    return "\n".join(filter(None, [escape_control_characters(table.title), *lines]))


def format_primary_score(run: Run) -> str:
    """Return the split, name and value of the primary metric of `run`; or its status, or "no scores"."""
    if run.record.status != "finished":
        return run.record.status
    if not (scores := run.metrics[split := get_evaluation_split(run.metrics)]):
        return "no scores"
    metric = run.experiment.objective.select_primary_metric(scores)
    return f"{SPLIT_NAMES[split]} {get_metric_label(metric)} {format_number(scores[metric])}"


def build_run_view(run: Run) -> NotebookView:
    """Return the view of `run`: its properties, its scores next to the baselines', and its notices."""
    record = run.record
    model = run.experiment.model.label
    facts = {"Run": str(run.path), "Model": "; ".join([model, *record.choices]), **record.data}
    if record.status != "finished":
        return NotebookView(
            [_build_facts_table(facts | {"Status": record.status})], [record.error] if record.error else []
        )
    blocks: list[TextTable | str] = [_build_facts_table(facts | {"Report": str(run.report_path)})]
    if scores := run.metrics[split := get_evaluation_split(run.metrics)]:
        baselines = {name: baseline[split] for name, baseline in run.metrics["baselines"].items()}
        title = f"{SPLIT_NAMES[split].title()} rows ({format_count(scores['count'], 'value')})"
        blocks += [build_breakdown_table(title, "Model", {model: scores} | baselines)]
        blocks += format_result_lines(run.metrics, run.experiment.objective)
    return NotebookView(blocks, [*record.notices, *record.findings])


def build_check_view(facts: Mapping[str, str], windows: list[str], notices: list[str]) -> NotebookView:
    """Build the view of a `check` result.

    Args:
        facts: Labelled properties of the data and the config.
        windows: Sample training windows, formatted as text.
        notices: Warnings about the data.
    Returns:
        A view with one table, and `notices` as its notes.
    """
    table = _build_facts_table(facts)
    table.rows.extend(["", window] for window in windows)
    return NotebookView([table] if notices else [table, "Nothing looks suspicious."], notices)


def _build_facts_table(facts: Mapping[str, str]) -> TextTable:
    return TextTable("", ["", ""], [[name, text] for name, text in facts.items()])


class ComparisonFrame(pd.DataFrame):
    """A DataFrame that displays as the leaderboard until it is modified. Derived frames are plain DataFrames."""

    _metadata = ["_display_state"]  # noqa: RUF012 (pandas' own attribute)
    _display_state: tuple[NotebookView, pd.DataFrame] | None = None

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> Self:
        """Return the frame of `comparison`, with one row per run and its notices in `attrs["notices"]`."""
        table = build_comparison_frame(comparison)
        blocks: list[TextTable | str] = []
        for leaderboard in comparison.leaderboards:
            blocks += [build_ranking_table(leaderboard), format_conclusion(leaderboard)]
        shape_text = f"{format_count(len(table), 'row')} and {format_count(len(table.columns), 'column')}"
        blocks.append(f"This sums up a DataFrame of {shape_text}. To see those, call its .copy().")
        frame = cls(table.copy())
        frame.attrs["notices"] = comparison.notices
        frame._display_state = NotebookView(blocks, comparison.notices), table
        return frame

    def _get_view(self) -> NotebookView | None:
        return self._display_state[0] if self._display_state and self._display_state[1].equals(self) else None

    def __repr__(self) -> str:
        return view.to_text() if (view := self._get_view()) else super().__repr__()

    def _repr_html_(self) -> str | None:
        return view.to_html() if (view := self._get_view()) else super()._repr_html_()
