"""Writes a forecast to a file, in long or wide layout and in any output format."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.core.labels import (
    SCENARIO_COLUMN,
    TIME_COLUMNS,
    UTC_OFFSET_SUFFIX_PATTERN,
    parse_time_labels,
    restore_column_types,
)
from forecaster.core.panel import Panel
from forecaster.errors import InputError
from forecaster.files import write_atomically, write_text
from forecaster.storage import write_csv

MAX_WIDE_CELLS = 50_000_000


@dataclass(frozen=True)
class ForecastOutput:
    text_frame: pd.DataFrame
    """Times and ids are categoricals of text, as written to CSV."""
    typed_frame: pd.DataFrame
    """The same cells, with the types that the Python API returns."""
    time_columns: list[str]
    """The columns whose values are times."""
    wide_time_columns: list[str]
    """The columns whose names are times."""


def build_long_output(table: pd.DataFrame, panel: Panel) -> ForecastOutput:
    """Prepare a forecast for output in long layout.

    Args:
        table: The forecast table, with times and ids as categoricals of text.
        panel: Provides the types of the times and ids.
    Returns:
        The output, with the rows of `table`.
    """
    key_columns = table.columns[: table.columns.get_loc("forecast")]
    return ForecastOutput(
        table, restore_column_types(table, panel), [name for name in key_columns if name in TIME_COLUMNS], []
    )


def build_wide_output(table: pd.DataFrame, panel: Panel) -> ForecastOutput:
    """Prepare a forecast for output in wide layout.

    Args:
        table: The forecast table, with times and ids as categoricals of text.
        panel: Provides the types of the ids.
    Returns:
        The output, with one row per series, target, scenario and statistic, and one column per time.
    Raises:
        InputError: If it would have more than `MAX_WIDE_CELLS` cells.
    """
    trailing_columns = table.iloc[:, table.columns.get_loc("forecast") :]
    statistics = trailing_columns.select_dtypes("number")
    key_columns = trailing_columns.select_dtypes("category")
    row_indices = (
        table.groupby(
            ["series", "target", *key_columns.columns.intersection([SCENARIO_COLUMN])], observed=True, sort=False
        )
        .ngroup()
        .to_numpy()
    )
    labels = table["time"].drop_duplicates()
    time_labels = labels.iloc[parse_time_labels(labels).argsort()].tolist()
    shape = (int(row_indices.max()) + 1, statistics.shape[1], len(time_labels))
    if np.prod(shape) > MAX_WIDE_CELLS:
        raise InputError(
            f"The forecasts lie at {len(time_labels):,} different times, too many for --wide. Leave it out."
        )
    values = np.full(shape, np.nan)
    values[row_indices, :, pd.Index(time_labels).get_indexer(table["time"])] = statistics.to_numpy()
    first_rows = table.take(np.repeat(np.unique(row_indices, return_index=True)[1], shape[1])).reset_index(drop=True)
    # An id column may also be named "statistic".
    statistic_column = "forecast statistic" if "statistic" in key_columns else "statistic"
    body = pd.DataFrame(values.reshape(-1, len(time_labels)), columns=time_labels)
    body.insert(0, statistic_column, np.tile(statistics.columns, shape[0]))
    text_frame, typed_frame = (
        frame[["series", "target", *key_columns]].join(body)
        for frame in (first_rows, restore_column_types(first_rows, panel))
    )
    return ForecastOutput(text_frame, typed_frame, [], time_labels)


def _write_csv(output: ForecastOutput, path: Path) -> None:
    write_csv(output.text_frame, path)


def _write_parquet(output: ForecastOutput, path: Path) -> None:
    # A Parquet column has one time zone, so times with mixed UTC offsets are converted to UTC.
    mixed_offset_columns = [name for name in output.time_columns if output.typed_frame[name].dtype == object]
    frame = output.typed_frame.assign(
        **{name: pd.to_datetime(output.typed_frame[name], utc=True) for name in mixed_offset_columns}
    )
    with write_atomically(path) as temporary_path:
        frame.to_parquet(temporary_path, index=False)


def _write_json(output: ForecastOutput, path: Path) -> None:
    date_columns = [name for name in output.time_columns if output.typed_frame[name].dtype.kind != "i"]
    frame = output.typed_frame.assign(**{name: output.text_frame[name] for name in date_columns}).astype(object)
    rows = frame.where(frame.notna(), None).to_dict("records")
    write_text(path, "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n")


def _write_xlsx(output: ForecastOutput, path: Path) -> None:
    from forecaster.reporting.writers.excel import write_workbook

    # An Excel cell has no time zone, so it gets the wall-clock time, and the UTC offset gets its own column.
    frame = output.typed_frame.assign(
        **{name: parse_time_labels(output.text_frame[name], wall_clock=True) for name in output.time_columns}
    )
    for name in output.time_columns:
        if output.text_frame[name].cat.categories.str.contains(UTC_OFFSET_SUFFIX_PATTERN).any():
            offsets = output.text_frame[name].astype("str").str.extract(f"({UTC_OFFSET_SUFFIX_PATTERN})", expand=False)
            frame.insert(frame.shape[1], f"{name} offset", offsets, allow_duplicates=True)
    header = list(frame.columns)
    if output.wide_time_columns:
        times = parse_time_labels(pd.Series(output.wide_time_columns, dtype="category"), wall_clock=True)
        header[-len(times) :] = times if times.is_unique else output.wide_time_columns
    write_workbook(frame, header, path)


OUTPUT_WRITERS: dict[str, Callable[[ForecastOutput, Path], None]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".json": _write_json,
    ".xlsx": _write_xlsx,
    ".txt": _write_csv,
    "": _write_csv,
}
"""The writer for each suffix."""


def write_forecast_output(output: ForecastOutput, path: Path) -> None:
    """Write `output` to `path`, in the format of its suffix, which must be a key of `OUTPUT_WRITERS`."""
    OUTPUT_WRITERS[path.suffix.lower()](output, path)
