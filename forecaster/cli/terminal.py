"""Terminal output. Results go to stdout and progress to stderr. User text is never read as markup or control codes."""

import json
import shutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from forecaster.cli.table_layout import allocate_column_widths, split_table
from forecaster.reporting.tables.formatting import (
    MIN_SIGNIFICANT_DIGITS,
    TextTable,
    count_significant_digits,
    escape_control_characters,
    format_number,
)

MAX_DISPLAYED_ROWS = 100
PIPE_SIZE = (120, 24)
"""The columns and lines that are assumed for a pipe or a log file, unless the variable COLUMNS is set."""


def to_plain_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def create_console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        highlight=False,
        markup=False,
        emoji=False,
        width=None if is_terminal else shutil.get_terminal_size(PIPE_SIZE).columns,
    )


def get_output_width() -> int:
    return create_console().width


def print_stdout(text: str = "", style: str = "") -> None:
    create_console().print(to_plain_text(text, style), soft_wrap=True)


def print_wrapped(text: str, style: str = "") -> None:
    """Print prose, word-wrapped on a terminal. `print_stdout` does not wrap, so paths and commands can be copied."""
    create_console().print(to_plain_text(text, style), soft_wrap=not sys.stdout.isatty())


def print_stderr(text: str, style: str = "") -> None:
    create_console(stderr=True).print(to_plain_text(text, style), soft_wrap=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, default=str))


def format_labeled_lines(text_by_label: Mapping[str, str]) -> Iterable[str]:
    return (f"{label:<11}{text}" for label, text in text_by_label.items())


def print_table(text_table: TextTable) -> None:
    """Print a table within the terminal's width. If its columns do not fit, they continue in further tables."""
    console = create_console()
    header, *rows = (list(map(escape_control_characters, row)) for row in [text_table.header, *text_table.rows])
    for block_index, block in enumerate(split_table(TextTable("", header, rows), console.width)):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, width in enumerate(allocate_column_widths(block, console.width)):
            table.add_column(
                Text(block.header[index]),
                justify="right" if block.is_numeric(index) else "left",
                overflow="fold",
                width=width,
            )
        for row in block.rows:
            table.add_row(*map(Text, row))
        print_stdout()
        if text_table.title and not block_index:
            print_wrapped(text_table.title, "bold")
        console.print(table)


def print_dataframe(frame: Any) -> None:
    """Print the first rows of `frame`. The numbers of each series get the digits that show their differences."""
    head = frame.head(MAX_DISPLAYED_ROWS).reset_index(drop=True)
    digit_counts = [MIN_SIGNIFICANT_DIGITS] * len(head)
    if {"series", "target"} <= set(head.columns):
        for _, series_rows in head.groupby(["series", "target"], observed=True):
            digit_count = count_significant_digits(series_rows.select_dtypes("floating").to_numpy().ravel())
            for index in series_rows.index:
                digit_counts[index] = digit_count
    rows = [
        [format_number(cell, digit_count) if isinstance(cell, float) else str(cell) for cell in row]
        for row, digit_count in zip(head.itertuples(index=False), digit_counts, strict=True)
    ]
    print_table(TextTable("", list(frame.columns), rows))
    if len(frame) > MAX_DISPLAYED_ROWS:
        print_stdout(
            f"{len(frame) - MAX_DISPLAYED_ROWS:,} more rows are not shown; send the output to a file for all of them."
        )


def print_models(models: list[dict[str, Any]]) -> None:
    def format_default(option: dict[str, Any]) -> str:
        return "chosen" if option["default"] is None else json.dumps(option["default"]).replace('"', "")

    if len(models) == 1:
        rows = [
            [name, format_default(option), option["description"] or ""] for name, option in models[0]["options"].items()
        ]
        return print_table(
            TextTable(f"{models[0]['name']}: {models[0]['summary']}", ["Option", "Default", "Meaning"], rows)
        )
    rows = [
        [
            model["name"],
            model["summary"],
            ", ".join(f"{name}: {format_default(option)}" for name, option in model["options"].items()),
        ]
        for model in models
    ]
    print_table(
        TextTable(
            "Models (`forecast models NAME` explains one)", ["Name", "What it is", "Options and their defaults"], rows
        )
    )
