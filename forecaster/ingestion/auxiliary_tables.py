"""Reads a table that accompanies the dataset and refers to its series and times, such as `lifecycle`."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.config.sections import Read
from forecaster.core.time_ranges import UNBOUNDED
from forecaster.errors import InputError, SettingProblem, truncate_text
from forecaster.ingestion.base.numbers import match_missing
from forecaster.ingestion.base.raw_table import RawTable, match_pattern
from forecaster.ingestion.parsing.identifiers import normalize_accents
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.sources.files import DataLike, read_table
from forecaster.ingestion.timestamps.range_ends import parse_time_spans
from forecaster.ingestion.timestamps.types import UnreadableTime

OPEN_END_PATTERN = r"9999-.*|.*[./]9999"
"""Business systems write a date in the year 9999 for a range without an end."""
MIDNIGHT_PATTERN = r"[ T]00:00:00(\.0+)?$"


@dataclass(frozen=True)
class AuxiliaryTable:
    raw: RawTable
    spelling: dict[str, str]
    """The table's name for each requested column that it has."""
    schema: DataSchema

    def get_texts(self, name: str) -> list[str]:
        """Return the cells of the column `name`, which are empty if the table lacks it."""
        if name not in self.spelling:
            return [""] * len(self.raw)
        column = self.raw.get_text_column(self.spelling[name])
        return list(np.array(list(map(normalize_accents, column.texts.to_pylist())), object)[column.codes])

    def parse_times(self, name: str) -> np.ndarray:
        """Return the first and last tick of each cell of `name`, shape [row, 2]; ±`UNBOUNDED` for an empty cell."""
        if name not in self.spelling:
            return np.tile([-UNBOUNDED, UNBOUNDED], (len(self.raw), 1))
        column = self.raw.get_text_column(self.spelling[name])
        texts = column.texts
        spans = np.tile([-UNBOUNDED, UNBOUNDED], (len(texts), 1))
        is_filled = ~match_missing(texts) & ~match_pattern(texts, OPEN_END_PATTERN)
        texts = texts.filter(is_filled)
        # A spreadsheet or a Parquet file stores a date as its midnight.
        is_typed = pa.types.is_timestamp(self.raw.get_column(self.spelling[name]).type) or self.raw.read_settings.sheet
        if is_typed and match_pattern(texts, f".*{MIDNIGHT_PATTERN}").all():
            texts = pc.replace_substring_regex(texts, MIDNIGHT_PATTERN, "")
        try:
            spans[is_filled] = parse_time_spans(texts, self.schema.timeline, self.schema.experiment)
        except UnreadableTime as error:
            is_invalid = np.isin(np.arange(len(is_filled)), np.flatnonzero(is_filled)[error.mask])
            remedy = "Write it as in 2026-06-30." if error.setting else error.remedy
            raise self.raw.make_cell_error(
                self.spelling[name], is_invalid, f"{error.problem}.", error.code, remedy
            ) from None
        return np.asarray(spans[column.codes])

    def reject_rows(self, is_invalid: np.ndarray | Sequence[bool], problem: str, code: str, remedy: str) -> None:
        """Raise `InputError` at the first row that `is_invalid`, shape [row], selects."""
        if np.any(is_invalid):
            raise InputError(
                problem, code=code, location=self.raw.locate_row(int(np.argmax(is_invalid))), remedy=remedy
            )


def read_auxiliary_table(
    data: DataLike, setting: str, schema: DataSchema, required_columns: Sequence[str], optional_columns: Sequence[str]
) -> AuxiliaryTable:
    """Read a table in any supported format. Rows that are empty in all requested columns are dropped.

    Args:
        data: The table.
        setting: The dotted path of the setting that names it, for error messages.
        schema: The dataset's schema, which gives the timeline and the order of day and month.
        required_columns: Columns that the table must have.
        optional_columns: Columns that it may have.
    Raises:
        InputError: If the table cannot be read, or lacks a required column.
    """
    try:
        raw = read_table(data, Read(), required_columns)
    except InputError as error:
        key = tuple(setting.split("."))
        problems = (SettingProblem(key, str(problem)) for problem in error.args)
        raise error.with_problems(*problems) from None
    names = [*required_columns, *filter(raw.match_columns, optional_columns)]
    used_columns = {match for name in names for match in raw.match_columns(name)}
    unused_columns = {name.casefold(): name for name in raw.column_names if name not in used_columns}
    for name in (name for name in optional_columns if name not in names):
        for match in difflib.get_close_matches(name.casefold(), unused_columns, 1):
            problem = f'"{truncate_text(unused_columns[match])}" is no column of {setting}. Did you mean "{name}"?'
            raise InputError(problem, code="unknown_column", location=raw.source_name, remedy="Rename or remove it.")
    table = AuxiliaryTable(raw, raw.resolve_columns({setting: names}), schema)
    return replace(table, raw=raw.take(np.any([np.array(table.get_texts(name)) != "" for name in names], axis=0)))
