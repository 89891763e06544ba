"""The one validator of rows. It accepts or refuses them, and never changes a value."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from forecaster.core.labels import find_name_indices
from forecaster.core.observations import Observations, SourceRows
from forecaster.core.panel import SINGLE_SERIES_ID, Panel
from forecaster.core.timeline import DAY, WEEK, YEAR, Timeline
from forecaster.errors import InputError, format_count, truncate_text
from forecaster.ingestion.annotations.exclusions import clear_excluded_targets, parse_exclusions
from forecaster.ingestion.base.heuristics import (
    MAJORITY,
    MIN_EVIDENCE_ROWS,
    MIN_PATTERN_LENGTH,
    RARE_SHARE,
    is_majority,
)
from forecaster.ingestion.key_validation import check_keys
from forecaster.ingestion.merge import KeyMatches
from forecaster.ingestion.parsing.parser import ParsedTable
from forecaster.ingestion.parsing.schema import DataSchema

SENTINEL_PATTERN = re.compile(r"-?9{3,}(\.9+|\.0)?|-99(\.9+|\.0)|-[1-9]0{2,}\.0|-?(32767|32768|65535)\.0")
"""The numbers that publishers commonly write for a missing value, as `str(float)` gives them."""
MIN_MISTYPED_GAP = YEAR / 2
"""A mistyped year moves a row by a year, which leaves most of that as a gap."""
MAX_CLOSURE = 2 * WEEK
"""A longer gap before the last few rows is no holiday closure, and must not be filled with zeros."""
ISOLATION_FACTOR = 4
"""A gap isolates the rows beyond it if it is this many times as long as any ordinary gap."""
MIN_UNIT_FACTOR = 6
"""Times a series' largest value. Promotions and price spikes stay below it, and a slipped decimal point does not."""
CERTAIN_UNIT_FACTOR = 200
"""The same for intermittent series, and for one series among many."""
MIN_LABEL_SIMILARITY = 0.8
"""By `difflib`: one or two wrong letters in a word."""


@dataclass
class Extremes:
    """The least and greatest cells of a source, with their locations. They outlast the batches that held them."""

    values: dict[str, dict[float, str]] = field(default_factory=dict)
    times: dict[int, str] = field(default_factory=dict)
    """The location of each, by position."""

    def add_batch(self, parsed: ParsedTable) -> None:
        rows = clear_excluded_targets(parsed.rows, parse_exclusions(parsed.schema), parsed.schema)
        for row in (int(rows.positions.argmin()), int(rows.positions.argmax())):
            self.times.setdefault(int(rows.positions[row]), parsed.table.locate_row(row))
        for name, values in rows.columns.items():
            for reduce in (np.fmin.reduce, np.fmax.reduce) if isinstance(values, np.ndarray) else ():
                remaining_values = values
                # Past any sentinel values, to the extreme of the others.
                while not np.isnan(value := float(reduce(remaining_values, initial=np.nan))):
                    is_candidate = SENTINEL_PATTERN.fullmatch(str(value))
                    location = parsed.table.locate_row(int(np.argmax(values == value))) if is_candidate else ""
                    self.values.setdefault(name, {}).setdefault(value, location)
                    if not is_candidate:
                        break
                    remaining_values = remaining_values[remaining_values != value]


@dataclass(frozen=True)
class Batch:
    """Rows to validate."""

    name: str
    schema: DataSchema
    steps: Observations
    """The steps that the rows give or change."""
    source_rows: SourceRows | None
    """All rows, the run's included; None for future covariates."""
    extremes: Extremes
    units: dict[str, str]
    has_as_of: bool = False
    key_matches: tuple[KeyMatches, ...] = ()
    """Of each merge by key that led to `source_rows`."""


def validate_rows(batch: Batch, stored: Panel | None = None, stored_rows: Observations | None = None) -> None:
    """Refuse rows that look like an error of the export. Unusual values pass, and so do excluded targets.

    Args:
        batch: The rows of a dataset, or new rows.
        stored: For new rows, the bottom level of the run's panel.
        stored_rows: The run's source rows, or its steps if it keeps none.
    Raises:
        InputError: With the fields of the first problem, and the text of all.
    """
    errors = [error for matches in batch.key_matches for error in check_keys(matches)]
    if stored and stored_rows is not None and (exclusions := batch.schema.annotations.exclusions):
        stored = replace(stored, targets=np.where(exclusions.build_row_mask(stored)[:, None], np.nan, stored.targets))
        stored_rows = clear_excluded_targets(stored_rows, exclusions, batch.schema)
        batch = replace(batch, steps=clear_excluded_targets(batch.steps, exclusions, batch.schema))
    errors += _check_sentinels(batch, stored_rows)
    if batch.source_rows and batch.schema.timeline.unit != "step" and not batch.has_as_of:
        errors += [*_check_isolated_times(batch, stored)] or _check_thin_end(batch)
    if stored:
        errors += [*_check_units(batch, stored), *_check_spelling(batch, stored)]
        errors += _check_values(batch, stored) if not errors else ()
    if errors:
        acceptance = "If it is right, pass --accept." if stored else "If it is right, set `accept: true`."
        raise errors[0].with_problems(*(f"{error} {acceptance}" for error in errors))


def find_sentinel(values: np.ndarray, reference_low: float, reference_high: float) -> float | None:
    """Return the least or greatest of `values` if it is a common sentinel value and far from all other values.

    The other values include a reference range, whose ends are NaN if there is none.
    """
    for value in (float(extreme.reduce(values, initial=np.nan)) for extreme in (np.fmin, np.fmax)):
        if SENTINEL_PATTERN.fullmatch(str(value)):
            others = np.append(values[values != value], [reference_low, reference_high])
            low, high = (extreme.reduce(others) for extreme in (np.fmin, np.fmax))
            if value < 0 <= low or max(low - value, value - high) > max(high - low, abs(high)):
                return value
    return None


def _check_sentinels(batch: Batch, stored_rows: Observations | None) -> Iterator[InputError]:
    for name, locations in batch.extremes.values.items():
        stored_values = stored_rows.columns.get(name, ()) if stored_rows else ()
        low, high = (reduce(stored_values, initial=np.nan) for reduce in (np.fmin.reduce, np.fmax.reduce))
        if (value := find_sentinel(np.array(list(locations)), low, high)) is not None:
            yield InputError(
                f"{name} is {value:.12g}, far from its other values, which looks like a sentinel for missing.",
                code="sentinel_value",
                setting="missing_values",
                location=locations[value],
                value=value,
                remedy=f"Empty such cells, or train with `missing_values: [{value:.12g}]`.",
            )


def _check_isolated_times(batch: Batch, stored: Panel | None) -> Iterator[InputError]:
    """Refuse a few rows beyond a gap of over half a year; or of over two weeks, if that would count as 0."""
    timeline = batch.schema.timeline
    steps = batch.steps
    is_observed = steps.weights > 0
    positions = pd.unique(steps.positions[is_observed])
    stored_ends = np.zeros(0, int)
    if stored:
        stored_ends = np.array(
            [stored.start_positions.min(), (stored.start_positions + stored.observed_lengths).max() - 1]
        )
        positions = np.append(positions, np.arange(stored_ends[0], stored_ends[1] + 1))
    positions = np.unique(positions)
    gaps = np.diff(positions)
    earlier_counts = np.arange(1, len(positions))
    is_late = positions[1:] > stored_ends[1] if stored else earlier_counts > earlier_counts[::-1]
    outer_counts = np.where(is_late, earlier_counts[::-1], earlier_counts)
    is_zero_filled = is_late & batch.schema.is_absent_zero & ~np.isin(positions[:-1], stored_ends)
    is_isolating = gaps * timeline.step_duration > np.where(is_zero_filled, MAX_CLOSURE, MIN_MISTYPED_GAP)
    # Yearly statistics often start with a few early censuses.
    is_isolating &= is_late | (timeline.step_duration < MIN_MISTYPED_GAP)
    if stored and batch.source_rows and batch.source_rows.compacted_until >= stored_ends[0]:
        # A large run may have dropped its earlier steps.
        is_isolating &= is_late
    is_isolating &= outer_counts <= RARE_SHARE * gaps
    is_isolating &= gaps > ISOLATION_FACTOR * gaps[~is_isolating].max(initial=1)
    for index in np.flatnonzero(is_isolating):
        is_later = steps.positions > positions[index]
        series_on_both_sides = np.intersect1d(
            steps.series[is_observed & is_later], steps.series[is_observed & ~is_later]
        )
        if stored or is_zero_filled[index] or len(series_on_both_sides):
            before, after = timeline.format_positions(positions[index : index + 2])
            position = (max if is_late[index] else min)(batch.extremes.times)
            time = timeline.format_position(position)
            yield InputError(
                f"this row, at {time}, is one of a few beyond a gap from {before} to {after}.",
                code="isolated_time",
                setting="as_of",
                location=batch.extremes.times[position],
                value=time,
                remedy="Correct the year if it is mistyped. If they are pre-orders, give the data's true end as as_of.",
            )
            return


def _check_thin_end(batch: Batch) -> Iterator[InputError]:
    """Refuse last days with hardly any of the usual rows, such as pre-orders: they would pass for a slump."""
    schema = batch.schema
    if not schema.is_absent_zero or not batch.source_rows or not len(batch.source_rows.coverage):
        return
    (rows,) = batch.source_rows.parts
    is_counted = (rows.weights > 0) & (rows.positions >= batch.source_rows.compacted_until)
    is_counted &= (find_name_indices(rows.ids, batch.steps.ids) >= 0)[rows.series]
    by_day = rows.timestamps is not None and schema.source_grid.step_duration == DAY
    grid = schema.source_grid if by_day else schema.timeline
    slots = rows.positions if grid == schema.timeline else grid.floor_to_positions(rows.times)
    slot_indices, distinct_slots = pd.factorize(slots[is_counted])
    slot_counts = pd.Series(np.bincount(slot_indices, rows.weights[is_counted]), distinct_slots)
    if len(slot_counts) < MIN_EVIDENCE_ROWS:
        return
    quiet_count = slot_counts.quantile(RARE_SHARE)
    last_full_slot = slot_counts.index[slot_counts > MAJORITY * quiet_count].max()
    tail = slot_counts[slot_counts.index > last_full_slot]
    slot_count = tail.index.max() - last_full_slot
    # A last day that is cut within its core hours is left out anyway.
    if (
        len(tail)
        and slot_count > batch.source_rows.is_last_day_cut
        and tail.sum() < RARE_SHARE * quiet_count * slot_count
    ):
        last_full_time = grid.format_position(last_full_slot)
        yield InputError(
            f"the rows go on after {last_full_time} with only {format_count(int(tail.sum()), 'row')}, "
            f"where a quiet step has {quiet_count:,.0f}. The rest of that time would count as 0.",
            code="isolated_time",
            setting="as_of",
            location=batch.extremes.times[max(batch.extremes.times)],
            value=last_full_time,
            remedy=f"If they are pre-orders, give {last_full_time} as as_of.",
        )


def _check_units(batch: Batch, stored: Panel) -> Iterator[InputError]:
    for name, unit in batch.units.items():
        if (stored_unit := stored.units.get(name, unit)).casefold() != unit.casefold():
            problem = f'{name} is in "{truncate_text(unit)}", but the run has it in "{truncate_text(stored_unit)}".'
            yield InputError(problem, code="other_unit", location=batch.name, value=unit, remedy="Convert it.")


def _check_spelling(batch: Batch, stored: Panel) -> Iterator[InputError]:
    """Labels that differ in a digit are different things, as "promo 1" and "promo 2" are."""
    steps = batch.steps
    for name in stored.categories.keys() & steps.columns.keys():
        stored_labels = stored.categories[name]
        for label in sorted({*steps.columns[name].categories} - {*stored_labels})[: len(stored_labels)]:
            candidates = [other for other in stored_labels if re.findall(r"\d+", other) == re.findall(r"\d+", label)]
            for match in difflib.get_close_matches(truncate_text(label), candidates, 1, MIN_LABEL_SIMILARITY):
                step = _describe_step(steps, int(np.argmax(steps.columns[name] == label)), stored.timeline)
                problem = f'{name} is "{truncate_text(label)}" {step}, which is unknown. Did you mean "{match}"?'
                yield InputError(problem, code="misspelt_label", location=batch.name, value=label)
    if new_ids := {*steps.ids} - {*stored.ids}:
        absent_ids = {_simplify_id(name): name for name in {*stored.ids} - {*steps.ids}}
        for name in sorted(name for name in new_ids if _simplify_id(name) in absent_ids)[:1]:
            problem = f'the series "{truncate_text(name)}" is new, and "{absent_ids[_simplify_id(name)]}" absent.'
            yield InputError(
                problem, code="misspelt_label", location=batch.name, value=name, remedy="Spell them alike."
            )


def _simplify_id(name: str) -> str:
    """Undo what a spreadsheet does to ids: it drops leading zeros, and gives integers a decimal."""
    return re.sub(r"(?<![^/])0+(?=\d)|(?<=\d)\.0(?![^/])", "", name.casefold())


def _describe_step(steps: Observations, row: int, timeline: Timeline) -> str:
    series_id = steps.ids[steps.series[row]]
    series_suffix = "" if series_id == SINGLE_SERIES_ID else f' in "{truncate_text(series_id)}"'
    return f"at {timeline.get_series_timeline(series_id).format_position(int(steps.positions[row]))}{series_suffix}"


def _check_values(batch: Batch, stored: Panel) -> Iterator[InputError]:
    """Compare each numeric column with the run's values."""
    steps = batch.steps
    series = find_name_indices(steps.ids, stored.ids)[steps.series]
    rows = steps.positions - stored.start_positions[series]
    is_known = (series >= 0) & (rows >= 0)
    is_stored = is_known & (rows < stored.lengths[series])
    flat_rows = (stored.offsets[series] + rows) * is_stored
    for name, column in (dict(zip(stored.target_names, stored.targets.T, strict=True)) | stored.covariates).items():
        if name not in steps.columns or name in stored.categories:
            continue
        values = np.where(is_known, steps.columns[name], np.nan)
        old_values = np.where(is_stored, column[flat_rows], np.nan)
        low, high = (extreme.reduceat(column, stored.offsets[:-1])[series] for extreme in (np.fmin, np.fmax))
        is_shared = ~np.isnan(values + old_values) & (rows < stored.observed_lengths[series])
        is_far = (
            is_shared & ((values < low) | (values > high)) & (np.abs(values - old_values) > MAJORITY * (high - low))
        )
        # A correction changes a few values, or keeps them within the series' range.
        is_far &= high > low
        if is_far.sum() >= MIN_PATTERN_LENGTH and is_majority(is_far[is_shared]):
            row = int(np.argmax(is_far))
            problem = (
                f"{name} is {values[row]:g} {_describe_step(steps, row, stored.timeline)}, where the run has "
                f"{old_values[row]:g}, and {is_far.sum():,} of the {is_shared.sum():,} common values differ as much."
            )
            yield InputError(problem, code="other_unit", location=batch.name, remedy="Give it in the run's units.")
        elif jump := _find_scale_change(np.where(values != old_values, values, np.nan), series, column, stored):
            row, factor = jump
            size = f"{factor:,.0f} times the largest" if factor > 1 else f"1/{1 / factor:,.0f} of the least"
            step = _describe_step(steps, row, stored.timeline)
            problem = f"{name} is {values[row]:g} {step}, {size} earlier value, and the rows end on that scale."
            remedy = "Give it in the run's units."
            yield InputError(problem, code="other_scale", location=batch.name, value=values[row], remedy=remedy)
        elif (is_misread := (values > 1) & (values * CERTAIN_UNIT_FACTOR < low) & (values % 1 > 0)).any():
            row = int(np.argmax(is_misread))
            step = _describe_step(steps, row, stored.timeline)
            problem = f"{name} is {values[row]:g} {step}, where the run's least value is {low[row]:g}."
            remedy = "If it has a thousands separator, save the file without one."
            yield InputError(problem, code="other_scale", location=batch.name, value=values[row], remedy=remedy)
        if name == stored.target_names[0] and stored.timeline.unit != "step":
            yield from _check_mistyped_dates(batch, stored, np.flatnonzero(is_shared & (values != old_values)))


def _find_scale_change(
    values: np.ndarray, series: np.ndarray, column: np.ndarray, stored: Panel
) -> tuple[int, float] | None:
    """Return a row from which the new `values` stay on another scale, and its factor, if that suggests another unit.

    It does where half of the series change, or where one changes by `CERTAIN_UNIT_FACTOR` for several rows. A single
    row is an outlier up to that factor. Each value is compared with all before it, new ones included, so steady growth
    passes. So does a peak that has ended.
    """
    rows = np.flatnonzero(np.nan_to_num(values))
    starts = stored.offsets[:-1]
    sizes = np.where(column == 0, np.nan, np.abs(column))
    largest = np.fmax.reduceat(sizes, starts)
    least = np.where(np.fmin.reduceat(column, starts) >= 0, np.fmin.reduceat(sizes, starts), 0)
    size_counts = np.add.reduceat(~np.isnan(sizes), starts, dtype=np.int64)
    factors = np.where(size_counts > MAJORITY * stored.observed_lengths, MIN_UNIT_FACTOR, CERTAIN_UNIT_FACTOR)
    owners = series[rows]
    new_sizes = pd.Series(np.abs(values[rows]))
    is_judged = size_counts[owners] >= MIN_EVIDENCE_ROWS
    is_outside = (new_sizes > largest[owners] * factors[owners]) | (new_sizes * factors[owners] < least[owners])
    if not (is_judged & is_outside).any():
        return None
    earlier_sizes = new_sizes.groupby(owners).shift().groupby(owners)
    later_sizes = new_sizes[::-1].groupby(owners[::-1])
    rises = later_sizes.cummin().to_numpy()[::-1] / np.fmax(earlier_sizes.cummax().to_numpy(), largest[owners])
    falls = np.fmin(earlier_sizes.cummin().to_numpy(), least[owners]) / later_sizes.cummax().to_numpy()[::-1]
    changes = np.fmax(rises, falls) * is_judged
    has_later_row = np.diff(owners, append=-1) == 0
    is_changed = changes > factors[owners]
    is_certain = changes > CERTAIN_UNIT_FACTOR
    is_outlier = is_changed.sum() == 1 and not (is_changed & (has_later_row | is_certain)).any()
    if is_outlier or not (
        (is_certain & has_later_row).any() or len({*owners[is_changed]}) >= MAJORITY * len({*owners})
    ):
        return None
    index = int(np.argmax(changes))
    return int(rows[index]), rises[index] if rises[index] > 1 else 1 / falls[index]


def _check_mistyped_dates(batch: Batch, stored: Panel, changed_rows: np.ndarray) -> Iterator[InputError]:
    """Refuse a row that changes a stored value, and would fill the next step if its year or date order were another."""
    steps = batch.steps
    timeline = stored.timeline
    if not len(changed_rows) or timeline.step_duration > WEEK:
        return
    end = (stored.start_positions + stored.observed_lengths).max()
    new_positions = steps.positions[(steps.positions >= end) & (steps.weights > 0)]
    times = pd.DatetimeIndex(timeline.get_timestamps(steps.positions[changed_rows]).astype("M8[us]"))
    other_readings = {"year": times + pd.DateOffset(years=1)} if len(new_positions) else {}
    if batch.schema.time_format.date_order in ("dmy", "mdy") and not batch.schema.explicit_read.date_order:
        swapped_days = pd.to_datetime({"year": times.year, "month": times.day, "day": times.month}, errors="coerce")
        other_readings["order of day and month"] = pd.DatetimeIndex(swapped_days).fillna(times[0]) + (
            times - times.normalize()
        )
    for part, other_times in other_readings.items():
        meant_positions = timeline.floor_to_positions(other_times.as_unit("us").asi8)
        is_skipped = (meant_positions >= end) & ~np.isin(meant_positions, new_positions)
        for index in np.flatnonzero(is_skipped & (meant_positions <= new_positions.max(initial=end - 1) + 1))[:1]:
            positions = np.array([steps.positions[changed_rows[index]], meant_positions[index]])
            typed_time, skipped_time = timeline.format_positions(positions)
            problem = f"a row changes the value at {typed_time}, and there is none at {skipped_time}."
            remedy = f"Check its {part}."
            yield InputError(problem, code="isolated_time", location=batch.name, value=typed_time, remedy=remedy)
