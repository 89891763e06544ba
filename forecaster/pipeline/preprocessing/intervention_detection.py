"""Detects the interventions of one series, and divides them out: outliers, temporary changes and level shifts.

An intervention starts at a row that deviates far more than the rows before it did. It counts only if it is a one-off,
since a model learns what is frequent, recurs each year, or comes with a change of a covariate.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

MIN_DEVIATION = 7
"""In root mean squares of the other deviations. Changes that occur in over 1 of 49 rows can never reach it."""
MIN_NONZERO_COUNT = 20
"""A series with fewer non-zero values in its window has no usual deviation, as for a new product or a slow seller."""
MIN_COVARIATE_CHANGE = 3
"""In root mean squares of its changes. A covariate changes this much by chance in 1 of 300 rows."""
MAX_PRECEDENT_SHARE = 0.25
"""If more of the window was at the new level, then the rows before it were the exception, and the change ends them."""
MIN_REPEAT_SHARE = 0.2
"""A smaller deviation in another year is no counterpart, even if it is extreme for that series."""
DATA_ERROR_FACTORS = (3, 6)
"""From a change that may be as lasting as any other, to one that is at first taken for a slipped decimal point."""
CYCLE_COUNT = 3
"""The median of three cycles is the fewest that ignores one outlier. Three ordinary rows in a row end a change."""


@dataclass(frozen=True)
class TimeScales:
    """The durations that the detection uses, in steps."""

    cycle: int
    window: int
    """The rows that give the usual deviation."""
    half_life: float
    """The age at which a change is as likely to last as to end."""
    year: float
    """0 if the steps have no dates."""
    date_tolerance: int
    """How far a yearly event can move."""
    history: int
    """The rows on each side of a change in which its repeats are searched."""

    @property
    def max_duration(self) -> int:
        """A change that lasts this long is permanent. If it ends all the same, that is another change."""
        return self.window // 2

    @property
    def level_window(self) -> int:
        return CYCLE_COUNT * max(self.cycle, CYCLE_COUNT)


class Intervention(NamedTuple):
    start_row: int
    stop_row: int
    """The row after its last; the series' length while it lasts."""
    factor: float


class AdjustedSeries(NamedTuple):
    values: np.ndarray
    """[row] the series without its interventions."""
    factors: np.ndarray
    """[row] converts a forecast of `values` from this row to one of the series."""
    interventions: list[Intervention]


class Deviations(NamedTuple):
    """Arrays of shape [row]."""

    relative: np.ndarray
    """The value minus its expected one, as a fraction of the recent level."""
    abrupt: np.ndarray
    """The size of `relative`, as far as it is new at this row. So a lasting change counts once."""
    level: np.ndarray
    is_extreme: np.ndarray


def measure_deviations(values: np.ndarray, offsets: np.ndarray, scales: TimeScales) -> Deviations:
    """Compare each of `values`, shape [row], with the earlier rows of its series. `offsets` is `Panel.offsets`."""
    series_rows = np.arange(len(values)) - np.repeat(offsets[:-1], np.diff(offsets))

    def shift_rows(array: np.ndarray, lag: int, fill_value: float) -> np.ndarray:
        shifted = np.empty_like(array)
        shifted[lag:] = array[:-lag]
        shifted[series_rows < lag] = fill_value
        return shifted

    def sum_earlier_rows(array: np.ndarray, row_count: int) -> np.ndarray:
        # The totals restart at each series, so that no other series affects a sum, even through rounding.
        totals = array.astype(float)
        for start, stop in pairwise(offsets.tolist()):
            np.add.accumulate(totals[start:stop], out=totals[start:stop])
        return np.asarray(shift_rows(totals, 1, 0) - shift_rows(totals, row_count + 1, 0))

    def average_earlier_rows(sizes: np.ndarray, row_count: int) -> np.ndarray:
        return np.asarray(sum_earlier_rows(np.fmax(sizes, 0), row_count) / sum_earlier_rows(sizes >= 0, row_count))

    first, second, third = (shift_rows(values, lag * scales.cycle, np.nan) for lag in (1, 2, 3))
    expected = np.fmax(np.fmin(first, second), np.fmin(np.fmax(first, second), third))
    errors = values - expected
    abrupt_errors = np.abs(errors)
    np.fmin(abrupt_errors, np.abs(errors - shift_rows(errors, 1, np.nan)), out=abrupt_errors)
    with np.errstate(all="ignore"):
        level = average_earlier_rows(np.abs(values), scales.level_window)
        variance = average_earlier_rows(abrupt_errors**2, scales.window)
        # The peak of a cycle has more noise than its other phases.
        limits = MIN_DEVIATION * np.sqrt(variance) * np.maximum(expected / level, 1)
        is_extreme = (abrupt_errors > limits) & (expected > 0) & (values >= 0)
        deviations = Deviations(errors / level, abrupt_errors / level, level, is_extreme)
    if is_extreme.any():
        is_extreme &= sum_earlier_rows((values != 0) & ~np.isnan(errors), scales.window) >= MIN_NONZERO_COUNT
        # A factor means nothing for a series that can be negative.
        if (is_negative := expected < 0).any():
            is_extreme &= sum_earlier_rows(is_negative, scales.window) == 0
    return deviations


def remove_interventions(
    values: np.ndarray,
    covariates: Sequence[np.ndarray],
    fitted_row_count: int,
    scales: TimeScales,
    deviations: Deviations | None = None,
) -> AdjustedSeries:
    """Divide the interventions out of one series.

    Args:
        values: Shape [row].
        covariates: The future covariates of the same rows.
        fitted_row_count: An intervention within these first rows is judged on all of them; a later one only on the rows
            up to its start. The adjusted values keep the level of the last of them.
        scales: The durations.
        deviations: Those of `values`, if they have been measured.
    """
    offsets = np.array([0, len(values)])
    fitted_row_count = min(fitted_row_count, len(values))
    original_deviations = deviations = deviations or measure_deviations(values, offsets, scales)
    factors = np.ones(len(values))
    interventions = []
    next_row = 0
    while len(extreme_rows := np.flatnonzero(deviations.is_extreme[next_row:])):
        row = next_row + int(extreme_rows[0])
        next_row = row + 1
        visible_rows = slice(max(row - scales.history, 0), min(max(row + 1, fitted_row_count), row + scales.history))
        size = float(deviations.relative[row])
        limit = _compute_rarity_limit(original_deviations, row, size, visible_rows, scales)
        if abs(size) <= limit:
            continue
        repeat_size = math.copysign(min(max(limit, MIN_REPEAT_SHARE * abs(size)), abs(size) / 2), size)
        yearly_repeats = _find_yearly_repeats(original_deviations, row, repeat_size, visible_rows, scales)
        if (
            (yearly_repeats and 2 * sum(yearly_repeats) >= len(yearly_repeats))
            or _is_return(values, row, scales)
            or any(_has_large_change(column, row, visible_rows) for column in covariates)
        ):
            continue
        # Until another year shows otherwise, an event whose date comes round again may be a yearly one.
        is_due = scales.year and not yearly_repeats and visible_rows.stop - row > scales.year / 2
        if is_due and _follow_intervention(values[: visible_rows.stop], row, scales)[2].stop_row < visible_rows.stop:
            continue
        adjusted, new_factors, intervention = _follow_intervention(values, row, scales)
        values = adjusted
        factors *= new_factors
        interventions.append(intervention)
        next_row = min(intervention.stop_row, row + scales.max_duration)
        deviations = measure_deviations(values, offsets, scales)
    fitted_level = factors[fitted_row_count - 1] if fitted_row_count > 0 else 1
    fitted_level = fitted_level or 1
    return AdjustedSeries(values * fitted_level, factors / fitted_level, interventions)


def _compute_rarity_limit(
    deviations: Deviations, row: int, size: float, visible_rows: slice, scales: TimeScales
) -> float:
    """Return the size above which a deviation is rare apart from `row`. One that exceeds `size` counts as `size`."""
    # The next rows deviate because of the change itself, and after a drop all noise is relatively larger.
    later_rows = slice(row + scales.level_window, visible_rows.stop)
    with np.errstate(invalid="ignore"):
        later_sizes = deviations.abrupt[later_rows] * np.minimum(
            deviations.level[later_rows] / deviations.level[row], 1
        )
    others = np.concatenate([deviations.abrupt[visible_rows.start : row], later_sizes])
    others = np.minimum(others[~np.isnan(others)], abs(size))
    return MIN_DEVIATION * math.sqrt(others @ others / len(others))


def _is_return(values: np.ndarray, row: int, scales: TimeScales) -> bool:
    """Return whether the value at `row` is back at an earlier level of its phase, as after a gradual dip."""
    earlier_values = values[row % scales.cycle : row : scales.cycle][-(scales.window // scales.cycle) :]
    earlier_values = earlier_values[~np.isnan(earlier_values)]
    expected = statistics.median(earlier_values[-CYCLE_COUNT:].tolist() or [math.nan])
    # A rise is judged by ratios, so that a recovery from almost 0 counts even if it overshoots.
    if values[row] > expected:
        is_near = earlier_values**2 > expected * values[row]
    else:
        is_near = 2 * earlier_values < expected + values[row]
    return bool(np.count_nonzero(is_near) > MAX_PRECEDENT_SHARE * len(is_near))


def _find_yearly_repeats(
    deviations: Deviations, row: int, size: float, visible_rows: slice, scales: TimeScales
) -> list[bool]:
    """Return, for each other year that has the date of `row`, whether it has a deviation of `size` near it."""
    year_count = int(scales.history // scales.year) if scales.year else 0
    repeats = []
    for center in (round(row + years * scales.year) for years in range(-year_count, year_count + 1) if years):
        if visible_rows.start <= center < visible_rows.stop and not np.isnan(deviations.relative[center]):
            rows = slice(
                max(center - scales.date_tolerance, 0), min(center + scales.date_tolerance + 1, visible_rows.stop)
            )
            repeats.append(bool((deviations.relative[rows] * np.sign(size) >= abs(size)).any()))
    return repeats


def _has_large_change(covariate: np.ndarray, row: int, visible_rows: slice) -> bool:
    if covariate[row] == covariate[row - 1]:
        return False
    changes = np.nan_to_num(np.diff(covariate[visible_rows]))
    return bool(changes[row - visible_rows.start - 1] ** 2 > MIN_COVARIATE_CHANGE**2 * np.mean(changes**2))


def _follow_intervention(
    values: np.ndarray, start: int, scales: TimeScales
) -> tuple[np.ndarray, np.ndarray, Intervention]:
    """Follow the change at the row `start` one row at a time, so that no row depends on a later one.

    A row belongs to the change if it is nearer to its expected value times the change's factor than to that value.

    Returns:
        The adjusted values and the factors, as in `AdjustedSeries`; and the intervention.
    """
    adjusted = values.copy()
    factors = np.ones(len(values))
    initial_persistence = _estimate_persistence(values[max(start - scales.window, 0) : start], scales.cycle)
    factor = actual_sum = expected_sum = 0.0
    age = ordinary_count = 0
    last_row = start
    for row in range(start, min(start + scales.max_duration, len(values))):
        earlier_values = [adjusted[row - lag * scales.cycle] for lag in (1, 2, 3) if lag * scales.cycle <= row]
        expected = statistics.median([value for value in earlier_values if not math.isnan(value)] or [0])
        value = values[row]
        if math.isnan(value) or expected <= 0:
            adjusted[row] /= 1 if ordinary_count else factor or 1
            factors[row] = factors[row - 1]
        elif age and abs(value - expected) < abs(value - factor * expected):
            ordinary_count += 1
            if ordinary_count == CYCLE_COUNT or age <= scales.half_life:
                return adjusted, factors, Intervention(start, last_row + 1, factor)
        else:
            age += 1
            ordinary_count = 0
            last_row = row
            actual_sum += max(value, 0)
            expected_sum += expected
            factor = actual_sum / expected_sum
            # Smaller counts have relatively more noise, by the root of the factor, which the model has never seen.
            adjusted[row] = expected + (value / factor - expected) * math.sqrt(min(factor, 1)) if factor else expected
            if age == 1:
                size = max(factor, 1 / factor) if factor else math.inf
                initial_persistence *= float(np.interp(size, DATA_ERROR_FACTORS, [1, 0]))
            persistence = 1 - (1 - initial_persistence) * 0.5 ** (((age - 1) / scales.half_life) ** 2)
            factors[row] = factor**persistence if factor > 1 else 1 + persistence * (factor - 1)
    if ordinary_count or not factor:
        return adjusted, factors, Intervention(start, last_row + 1, factor)
    adjusted[start + scales.max_duration :] /= factor
    factors[start + scales.max_duration :] = factor
    return adjusted, factors, Intervention(start, len(values), factor)


def _estimate_persistence(values: np.ndarray, cycle: int) -> float:
    """Return the share of a new change that is expected to last: 1 for a random walk, and 0 for noise around a level.

    For a random walk plus noise, the autocorrelation of the changes lies from 0 to -0.5. The outer quarters of that
    range are within the estimate's error of its ends.
    """
    changes = np.nan_to_num(values[cycle:] - values[:-cycle])
    if not changes.any():
        return 0
    autocorrelation = changes[cycle:] @ changes[:-cycle] / (changes @ changes)
    return float(np.interp(autocorrelation, [-3 / 8, -1 / 8], [0, 1]))
