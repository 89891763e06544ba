"""A user's table as it was saved: named columns of cells, and the line of each row."""

import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.config.sections import Read
from forecaster.errors import InputError, SettingProblem, suggest_choice, truncate_text
from forecaster.ingestion.base.names import normalize_name

MAX_EXACT_INTEGER = 2**53
"""float64 holds every integer below this. A larger one, such as an identifier, would be rounded."""


@dataclass(frozen=True)
class TextColumn:
    """A column as its distinct, trimmed texts and each row's index into them."""

    texts: pa.Array
    codes: np.ndarray

    def find_first_row(self, text_mask: np.ndarray) -> int:
        """Return the first row whose text is selected by `text_mask`, a mask over `texts`."""
        return int(np.argmax(text_mask[self.codes]))

    def get_text(self, row: int) -> str:
        return str(self.texts[int(self.codes[row])].as_py())

    def take(self, rows: np.ndarray | slice) -> TextColumn:
        codes = self.codes[rows]
        used = np.zeros(len(self.texts), bool)
        # A sample of the rows usually has every text.
        for sample in (codes[::97], codes):
            used[sample] = True
            if used.all():
                return TextColumn(self.texts, codes)
        return TextColumn(self.texts.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[codes])


@dataclass(frozen=True)
class RawTable:
    source_name: str
    column_names: list[str]
    columns: list[pa.ChunkedArray]
    line_numbers: np.ndarray
    read_settings: Read = Read()  # noqa: RUF009 (frozen)
    overflow_lines: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Lines that have more cells than the header."""
    _text_columns: dict[str, TextColumn] = field(default_factory=dict)
    files: tuple[tuple[int, str], ...] = ()
    """The line offset and name of each file, if there are several: `line_numbers` continue from one to the next."""
    notices: tuple[str, ...] = ()
    """The tables and sheets that were skipped."""
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Memoized results that other modules derive from this table. Every derived table starts with an empty one."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    def get_column(self, name: str) -> pa.ChunkedArray:
        return self.columns[self.column_names.index(name)]

    def get_text_column(self, name: str) -> TextColumn:
        if name not in self._text_columns:
            self._text_columns[name] = encode_text_column(self.get_column(name))
        return self._text_columns[name]

    def get_timezone(self, name: str) -> str | None:
        """Return the named time zone of a DataFrame's or Parquet file's column."""
        zone = getattr(self.get_column(name).type, "tz", None)
        return zone if zone and zone != "UTC" and zone in zoneinfo.available_timezones() else None

    def take(self, keep: np.ndarray) -> RawTable:
        """Return the rows that the mask `keep` selects; the same object if it selects all."""
        if keep.all():
            return self
        text_columns = {name: column.take(keep) for name, column in self._text_columns.items()}
        start, count = int(keep.argmax()), int(keep.sum())
        # Non-data rows are mostly above or below the data, and a slice copies nothing.
        is_slice = keep[start : start + count].all()
        columns = [column[start : start + count] if is_slice else column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[keep], _text_columns=text_columns)

    def with_columns(self, columns: dict[str, pa.ChunkedArray]) -> RawTable:
        """Return the table with `columns`, each in place of its namesake or else appended."""
        added = [name for name in columns if name not in self.column_names]
        cells = [columns.get(name, column) for name, column in zip(self.column_names, self.columns, strict=True)]
        cells += [columns[name] for name in added]
        return replace(self, column_names=self.column_names + added, columns=cells, _text_columns={})

    def add_empty_columns(self, names: Sequence[str]) -> RawTable:
        """Return the table with an empty column for each of the `names` that it lacks."""
        if not (missing := [name for name in names if not self.match_columns(name)]):
            return self
        return self.with_columns(dict.fromkeys(missing, pa.chunked_array([pa.nulls(len(self), pa.float64())])))

    def get_file_slices(self) -> list[tuple[str, slice]]:
        """Return the name and the rows of each file or sheet, in row order."""
        if not self.files or not len(self):
            return [(self.source_name, slice(0, len(self)))]
        indices = np.searchsorted([offset for offset, _ in self.files], self.line_numbers) - 1
        bounds = [0, *(np.flatnonzero(np.diff(indices)) + 1).tolist(), len(self)]
        return [(self.files[indices[start]][1], slice(start, stop)) for start, stop in pairwise(bounds)]

    def locate_row(self, row: int) -> str:
        """Return "file:line" of the row with the index `row`."""
        return self.locate_line(int(self.line_numbers[row]))

    def locate_line(self, line: int) -> str:
        offset, name = max((file for file in self.files if file[0] < line), default=(0, self.source_name))
        return f"{name}:{line - offset}"

    def make_cell_error(
        self, name: str, text_mask: np.ndarray, problem: str, code: str, remedy: str, setting: str | None = None
    ) -> InputError:
        """Return the error for the first cell of the column `name` whose text is selected by `text_mask`."""
        column = self.get_text_column(name)
        value = column.get_text(row := column.find_first_row(text_mask))
        message = f'{name} is "{truncate_text(value)}", {problem}'
        return InputError(
            message, code=code, setting=setting, location=self.locate_row(row), value=value, remedy=remedy
        )

    def match_columns(self, name: str) -> list[str]:
        exact = [known for known in self.column_names if known == name]
        return exact or [known for known in self.column_names if normalize_name(known) == normalize_name(name)]

    def resolve_columns(self, names_by_setting: dict[str, Sequence[str]]) -> dict[str, str]:
        """Return the table's spelling of each column name.

        Raises:
            InputError: With every problem, and the code (`missing_column` or `duplicate_column`) and name of the first.
        """
        spelling, problems, fields = {}, [], []
        for setting, names in names_by_setting.items():
            for name in names:
                if len(matches := self.match_columns(name)) == 1:
                    spelling[name] = matches[0]
                    continue
                problem = f"{len(matches)} columns named" if matches else "no column"
                remedy = "Rename all but one." if matches else suggest_choice(name, self.column_names)
                if not matches and not name.isascii() and self.read_settings.encoding not in (None, "utf-8", "utf-16"):
                    remedy += f" The file was read as {self.read_settings.encoding}; read.encoding changes that."
                text = f'{self.source_name} has {problem} "{name}", which {setting} names. {remedy}'
                problems.append(SettingProblem(tuple(setting.split(".")), text))
                fields.append(("duplicate_column" if matches else "missing_column", setting, name))
        if problems:
            code, setting, name = fields[0]
            raise InputError(*problems, code=code, setting=setting, value=name)
        return spelling


def encode_text_column(cells: pa.ChunkedArray) -> TextColumn:
    """Return `cells` of any type as dictionary-encoded text. A null is the empty string."""
    if pa.types.is_dictionary(cells.type):
        encoded = cells.unify_dictionaries().combine_chunks()
    else:
        encoded = pc.dictionary_encode(cells, null_encoding="encode").combine_chunks()
    texts, codes = encoded.dictionary, encoded.indices
    if pa.types.is_floating(texts.type):
        texts = pa.array([format_number_cell(value) for value in texts.to_pylist()], pa.string())
    # Fixed-width exports pad text with null characters.
    texts = pc.utf8_trim_whitespace(pc.ascii_rtrim(pc.fill_null(pc.cast(texts, pa.string()), ""), "\0"))
    if codes.null_count:
        texts, codes = (pa.concat_arrays([texts, pa.array([""])]), pc.fill_null(codes.cast(pa.int32()), len(texts)))
    column = TextColumn(texts, codes.to_numpy())
    return column.take(slice(None)) if pa.types.is_dictionary(cells.type) else column


def combine_text_columns(columns: Sequence[TextColumn]) -> tuple[np.ndarray, list[pa.Array]]:
    """Encode the distinct combinations of several columns.

    Returns:
        The index of each row's combination, and for each column its text in every combination.
    """
    codes = columns[0].codes
    for column in columns[1:]:
        codes = pd.factorize(codes.astype(np.int64) * len(column.texts) + column.codes)[0]
    rows = np.zeros(codes.max(initial=-1) + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return codes, [column.texts.take(column.codes[rows]) for column in columns]


def format_number_cell(value: float | None) -> str:
    if value is None or value != value:
        return ""
    return str(int(value)) if value.is_integer() and abs(value) <= np.iinfo(np.uint64).max else repr(value)


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `texts` that match the whole `pattern`, in any letter case."""
    return np.asarray(pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$").to_numpy(zero_copy_only=False))
