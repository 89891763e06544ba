"""The one loader: reads a source of any size in batches, parses them by a schema, and merges its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.observations import Observations, SourceRows
from forecaster.errors import InputError, format_count
from forecaster.ingestion.base.limits import MAX_CELLS
from forecaster.ingestion.batches import get_batch_rows, read_long_tables
from forecaster.ingestion.coverage import parse_as_of
from forecaster.ingestion.exports import build_export, compact_parts, extend_to_as_of, is_compaction_due, merge_export
from forecaster.ingestion.inference.absent_rows import make_absent_error
from forecaster.ingestion.inference.sampling import describe_readings, measure_spacing
from forecaster.ingestion.merge import NO_CHANGES, Changes, KeyMatches, Strategy, choose_strategy, merge_rows
from forecaster.ingestion.parsing.parser import ParsedTable, parse_table, select_data_rows
from forecaster.ingestion.parsing.schema import DataSchema, Readings
from forecaster.ingestion.parsing.uniqueness import (
    reject_duplicate_keys,
    reject_duplicate_steps,
    reject_keys_across_blocks,
)
from forecaster.ingestion.row_operations import concatenate_rows
from forecaster.ingestion.schema_inference import infer_row_meaning, infer_schema, is_random_sample
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.timestamps.types import sort_by_series
from forecaster.ingestion.validation import Extremes

MAX_NOTICES = 20
"""A large source repeats the same notices in every batch."""


@dataclass
class Loader:
    """Loads one source. After `load_rows`, the other fields describe it."""

    experiment: Experiment
    strategy: Strategy | None
    """How the source's files are merged with each other. None: as the config says."""
    as_of: str | None
    stored_schema: DataSchema | None = None
    """The schema of the run that the rows continue. Without it, one is inferred from the first batch."""
    stored_ids: Sequence[str] = ()
    optional_columns: Sequence[str] = ()

    schema: DataSchema = field(init=False)
    source_name: str = ""
    row_count: int = 0
    time_description: str = ""
    group_values: dict[str, dict[str, Any]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    extremes: Extremes = field(default_factory=Extremes)
    key_matches: tuple[KeyMatches, ...] = ()
    provisional_readings: Readings = field(default_factory=dict)
    """As `DataSchema.readings`, for series that are too short for theirs to be stored."""
    has_files_by_series: bool = False
    """Whether two consecutive files have no series in common."""
    _is_unordered: bool = False
    _first_series_count: int = 0

    def load_rows(self, data: DataLike) -> SourceRows:
        """Read `data`, and merge its files in order.

        Returns:
            One part: source rows if the schema keeps them, otherwise steps.
        """
        source_rows = as_of = None
        changes = NO_CHANGES
        file_count = 0
        for name, group in groupby(self._iter_blocks(data, get_batch_rows(self.experiment)), itemgetter(0)):
            schema = self.schema
            as_of = None if self.as_of is None else parse_as_of(self.as_of, schema)
            export = build_export(name, reject_keys_across_blocks(name, map(itemgetter(1), group)), schema, as_of)
            file_count += 1
            if source_rows is None:
                source_rows = export
                continue
            self.has_files_by_series |= source_rows.parts[-1].id_set.isdisjoint(export.parts[0].ids)
            strategy = self._get_strategy()
            source_rows, file_changes = merge_export(source_rows, export, strategy, schema, name, is_dataset_file=True)
            changes += replace(file_changes, added=NO_CHANGES.added)
            source_rows = _split_last_part(source_rows, export)
            if is_compaction_due(source_rows.parts):
                source_rows, changes = self._compact_rows(source_rows, changes, file_count)
        assert source_rows
        source_rows, changes = self._compact_rows(source_rows, changes, file_count)
        self.key_matches = changes.key_matches
        (rows,) = source_rows.parts
        if not self.experiment.absent and (self._is_unordered or len(rows.ids) > self._first_series_count):
            self._infer_absent_again(rows[rows.positions >= source_rows.compacted_until])
        if file_count > 1:
            summary = replace(changes, added=rows.positions[rows.weights > 0]).describe(self.schema.timeline)
            self.notices.append(f"Merged {file_count:,} files ({self._get_strategy()}): {summary}.")
        if len(self.notices) > MAX_NOTICES:
            self.notices[MAX_NOTICES:] = [f"{format_count(len(self.notices) - MAX_NOTICES, 'more note')} not shown."]
        return source_rows if as_of is None else extend_to_as_of(source_rows, as_of, self.schema)

    def _infer_absent_again(self, recent_rows: Observations) -> None:
        """Infer `absent` from `recent_rows`, since the first batch lacked some series, or was a random sample."""
        first_reading = self.schema.experiment.absent
        open_schema = replace(self.schema, experiment=self.schema.experiment.copy_with_changes(absent=None))
        experiment = infer_row_meaning(recent_rows, open_schema, self.source_name, is_sample=False).experiment
        if first_reading not in (None, experiment.absent):
            problem = (
                f"a step with no row looks {first_reading} in the first rows, and {experiment.absent} in the latest."
            )
            raise make_absent_error(problem, self.source_name)
        self.schema = replace(self.schema, experiment=experiment)

    def add_readings(self, rows: Observations) -> DataSchema:
        """Describe the series of `rows` that the schema does not know yet, and return a schema that aggregates them."""
        schema = self.schema
        is_unknown = np.array([name not in schema.readings for name in rows.ids], bool) & schema.counts_readings
        if is_unknown.any() and len(rows := rows[is_unknown[rows.series] & (rows.weights == 1)]):
            final_readings, provisional_readings = describe_readings(rows, measure_spacing(rows), schema)
            self.provisional_readings |= provisional_readings
            self.schema = replace(schema, readings=schema.readings | final_readings)
        return replace(self.schema, readings=self.provisional_readings | self.schema.readings)

    def _get_strategy(self) -> Strategy:
        return choose_strategy(self.schema.experiment, self.strategy)

    def _compact_rows(self, source_rows: SourceRows, changes: Changes, file_count: int) -> tuple[SourceRows, Changes]:
        if file_count > 1 and self.experiment.key and self._get_strategy() == "upsert":
            rows = concatenate_rows(source_rows.parts)
            rows, key_changes = merge_rows(rows[:0], rows, "upsert", source_rows.time_ranges, self.experiment.target)
            source_rows = replace(source_rows, parts=[rows])
            changes += key_changes
        return compact_parts(source_rows, self.schema, self.source_name), changes

    def _iter_blocks(self, data: DataLike, batch_rows: int | None) -> Iterator[tuple[str, Observations]]:
        """Yield the name and the rows of each file's part of each batch."""
        schema = self.stored_schema
        for long_table, row_count in read_long_tables(data, self.experiment, schema, self.optional_columns, batch_rows):
            data_rows = select_data_rows(long_table, self.experiment, self.stored_ids)
            if schema:
                parsed = parse_table(data_rows, schema)
            else:
                is_wide = bool(long_table.config_time)
                time = long_table.config_time if is_wide else self.experiment.time or long_table.time_columns
                experiment = self.experiment.copy_with_changes(time=time, wide=is_wide or self.experiment.wide)
                try:
                    parsed = infer_schema(data_rows, experiment)
                except InputError as error:
                    may_grow = batch_rows and batch_rows <= row_count <= MAX_CELLS / len(long_table.table.columns)
                    if error.code != "ambiguous_date_order" or not may_grow:
                        raise
                    # A later day of the month may decide it.
                    yield from self._iter_blocks(data, 2 * row_count)
                    return
            self._record_batch(parsed, row_count if long_table.config_time else len(parsed.rows))
            schema = self.schema
            yield from self._split_by_file(parsed, is_wide=bool(long_table.config_time))

    def _record_batch(self, parsed: ParsedTable, row_count: int) -> None:
        self.schema = parsed.schema
        self.source_name = parsed.table.source_name
        self.row_count += row_count
        self.time_description = self.time_description or parsed.time_description
        self.notices += parsed.notices
        self.units |= parsed.units
        for name, values in parsed.group_values.items():
            self.group_values.setdefault(name, {}).update(values)
        self.extremes.add_batch(parsed)
        self._first_series_count = self._first_series_count or len(parsed.rows.ids)
        self._is_unordered |= is_random_sample(parsed.rows)
        if not self._is_unordered:
            self.add_readings(parsed.rows)

    def _split_by_file(self, parsed: ParsedTable, is_wide: bool) -> Iterator[tuple[str, Observations]]:
        rows = parsed.rows
        table = parsed.table
        files = [(table.source_name, slice(0, len(rows)))] if is_wide else table.get_file_slices()
        reject_duplicate_keys(parsed, files)
        has_repeats = not self.experiment.aggregate and reject_duplicate_steps(parsed, files)
        are_steps = rows.timestamps is None
        # Files without a common step need no merge, unless the time between them matters.
        is_one_export = not (has_repeats or self.schema.is_absent_zero or self._get_strategy() == "replace_range")
        if are_steps and (len(files) == 1 or is_one_export):
            yield table.source_name, rows[parsed.step_order]
            return
        for name, file_slice in files:
            file_rows = rows[file_slice] if len(files) > 1 else rows
            yield name, file_rows[sort_by_series(file_rows.series, file_rows.positions)] if are_steps else file_rows


def _split_last_part(source_rows: SourceRows, export: SourceRows) -> SourceRows:
    """Set apart the rows before `export`, so that a chain of overlapping files does not merge all rows every time."""
    *parts, rows = source_rows.parts
    if len(export.time_ranges) and (is_earlier := rows.times < export.time_ranges[0, 0]).any():
        return replace(source_rows, parts=[*parts, rows[is_earlier], rows[~is_earlier]])
    return source_rows
