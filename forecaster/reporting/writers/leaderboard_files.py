"""Writes the result of `compare` or `score` in the format of an output file."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from forecaster.comparison.leaderboard import Comparison
from forecaster.files import write_text
from forecaster.reporting.tables.conclusions import format_conclusion
from forecaster.reporting.tables.formatting import escape_markdown
from forecaster.reporting.tables.leaderboard import build_detail_tables, build_ranking_table, build_sources_table
from forecaster.reporting.tables.leaderboard_documents import (
    build_comparison_document,
    build_comparison_frame,
    build_score_document,
    build_score_frame,
)
from forecaster.reporting.tables.publication import format_comparison_latex, format_comparison_markdown
from forecaster.storage import write_csv

Formatters = Mapping[str, Callable[[Comparison], str]]
"""The function that gives a file's content, by the file's suffix."""


def _format_csv(frame: pd.DataFrame) -> str:
    write_csv(frame, buffer := io.BytesIO())
    return buffer.getvalue().decode()


def _format_page(comparison: Comparison) -> str:
    # A lazy import, since the other formats do not need Jinja.
    from forecaster.reporting.html.leaderboard_pages import render_leaderboard_page

    return render_leaderboard_page(comparison)


def _format_markdown_report(comparison: Comparison) -> str:
    blocks = []
    for leaderboard in comparison.leaderboards:
        tables = [build_ranking_table(leaderboard), *build_detail_tables(leaderboard), build_sources_table(leaderboard)]
        blocks += [f"{escape_markdown(format_conclusion(leaderboard))}\n", *(table.to_markdown() for table in tables)]
    return "\n".join([*blocks, *(f"{escape_markdown(notice)}\n" for notice in comparison.notices)])


COMPARE_FORMATTERS: Formatters = {
    ".csv": lambda comparison: _format_csv(build_comparison_frame(comparison)),
    ".json": lambda comparison: json.dumps(build_comparison_document(comparison), indent=1),
    ".html": _format_page,
    ".md": format_comparison_markdown,
    ".tex": format_comparison_latex,
}
SCORE_FORMATTERS: Formatters = {
    ".csv": lambda comparison: _format_csv(build_score_frame(comparison)),
    ".md": _format_markdown_report,
    ".json": lambda comparison: json.dumps(build_score_document(comparison), indent=1),
    ".html": _format_page,
}


def write_comparison(comparison: Comparison, path: Path | None, formatters: Formatters) -> None:
    """Write `comparison` to `path`, whose suffix is a key of `formatters`. If `path` is None, write nothing."""
    if path:
        write_text(path, formatters[path.suffix.lower()](comparison))
