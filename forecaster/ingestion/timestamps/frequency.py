"""Finds the grid that times lie on, despite gaps, and parses the `frequency` setting."""

import calendar
import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forecaster.core.timeline import (
    DAY,
    HOUR,
    MINUTE,
    MONDAY,
    MONTH_END,
    SECOND,
    WEEK,
    WEEKDAYS,
    YEAR,
    Timeline,
    to_epoch_months,
)
from forecaster.errors import make_setting_error
from forecaster.ingestion.base.heuristics import (
    MAX_STEPS_PER_ROW,
    MIN_PATTERN_LENGTH,
    find_mode,
    is_majority,
)
from forecaster.ingestion.timestamps.types import sort_unique

TIME_UNITS = {"W": WEEK, "D": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
SPELLINGS = {
    "W": "w week weeks weekly",
    "D": "d day days daily",
    "B": "b business weekdays",
    "h": "h hr hour hours hourly",
    "min": "t min mins minute minutes",
    "s": "s sec second seconds",
    "us": "us",
    "M": "m month months monthly bms bme bm",
    "SM": "sm sms sme",
    "dekad": "dekad dekads",
    "Q": "q quarter quarters quarterly",
    "Y": "y a year years yearly annual",
    "MS": "ms",
    "ME": "me",
    "QS": "qs",
    "QE": "qe",
    "YS": "ys as",
    "YE": "ye",
}
MONTH_NAMES = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
MONTH_PARTS = {"SM": (1, 15), "dekad": (1, 11, 21)}
UNITS_BY_SPELLING = {word: unit for unit, words in SPELLINGS.items() for word in words.split()}
BUSINESS_DAYS = list(range(calendar.SATURDAY))
ROUND_STEPS = [
    count * unit
    for unit, limit in ((1, SECOND), (1000, SECOND), (SECOND, MINUTE), (MINUTE, HOUR), (HOUR, DAY), (DAY, YEAR))
    for count in (1, 2, 5, 10, 15, 30)
    if count * unit < limit
]
"""The steps that irregular times can get."""
MIN_MULTIPLE_SHARE = 0.95
"""If this share of the intervals are multiples of the most frequent one, the others are errors, and it is the step."""
MIN_ON_GRID_SHARE = 0.75
"""A grid must hold this share of the times. Holidays and typing errors move fewer, and a wrong grid misses more."""
MAX_WEEKLY_SHIFT = 2 * DAY
"""How far a holiday moves a weekly row."""
MIN_RANDOM_INTERVALS = 10
"""Fewer intervals cannot tell rare events from monthly rows on varying days."""
SIGNIFICANCE = 1e-3
"""A slot is left out of the grid if chance would leave it empty with at most this probability."""
MIN_ABSENCE_RATE = 0.01
"""The rate of absent rows that this test assumes even for complete data, which may just be short."""


@dataclass(frozen=True)
class Frequency:
    """What a `frequency` setting asks for."""

    timeline: Timeline
    """The grid to resample onto."""
    is_anchored: bool = False
    """Whether the setting also names the grid's days."""
    names_month: bool = False
    """Whether it names the month in which a fiscal year starts or ends."""


def parse_frequency(text: str) -> Frequency:
    """Parse a `frequency` setting such as 15min, W-SUN or YS-APR, or raise the setting's InputError."""
    names = re.split(r"[\s,-]+", text.strip().upper())
    if set(names) <= set(WEEKDAYS) or text.lower().strip() in SPELLINGS["B"].split():
        days = sorted({WEEKDAYS.index(name) for name in names}) if names[0] in WEEKDAYS else BUSINESS_DAYS
        return Frequency(_assign_name(Timeline("time", WEEK, tuple(day * DAY for day in days), "", MONDAY)), True)
    match = re.fullmatch(r"([1-9][0-9]{0,5})?\s*([a-z]*)(?:-([a-z]{3}))?", text.strip().lower())
    if not match or not (match[1] or match[2]) or (match[2] and UNITS_BY_SPELLING.get(match[2], "B") == "B"):
        raise make_setting_error("frequency", f'frequency is "{text}". Give one such as 15min, h, D, B, W, M, Q or Y.')
    number = int(match[1] or 1)
    unit = UNITS_BY_SPELLING.get(match[2])
    anchor = (match[3] or "").upper()
    if anchor and anchor not in (WEEKDAYS if unit == "W" else MONTH_NAMES if unit and unit[0] in "QY" else []):
        remedy = "Only weeks take a day, as in W-SUN, and only quarters and years a month, as in YS-APR."
        raise make_setting_error("frequency", f'frequency is "{text}". {remedy}')
    if unit is None:
        return Frequency(Timeline("step", number, (0,), str(number)))
    if match[1] and text.strip().endswith("ms"):
        unit = "ms"
    if unit in TIME_UNITS:
        phase = MONDAY + DAY * (WEEKDAYS.index(anchor) if anchor in WEEKDAYS else 0) if unit == "W" else 0
        return Frequency(_assign_name(Timeline("time", number * TIME_UNITS[unit], (0,), "", phase)), anchor in WEEKDAYS)
    if unit in MONTH_PARTS:
        return Frequency(Timeline("month", 1, MONTH_PARTS[unit], unit))
    months = number * {"M": 1, "Q": 3, "Y": 12}[unit[0]]
    at_end = unit.endswith("E")
    phase = months - 1 if at_end else 0
    if anchor:
        # As in pandas, the month of a plain Y-MAR or Q-MAR is the year's last.
        phase = (MONTH_NAMES.index(anchor) + (len(unit) == 1)) % 12
    timeline = _assign_name(Timeline("month", months, (MONTH_END if at_end else 1,), "", phase))
    if anchor and at_end:
        timeline = replace(timeline, name=f"{timeline.name.partition('-')[0]}-{anchor}")
    return Frequency(timeline, unit.endswith(("S", "E")), bool(anchor))


def infer_timeline(ticks: np.ndarray, steps: np.ndarray, are_steps: bool) -> Timeline:
    """Infer the grid that times lie on, despite gaps. Irregular times get one of ROUND_STEPS.

    Args:
        ticks: The distinct times, sorted.
        steps: The positive intervals between consecutive rows of a series.
        are_steps: Whether the ticks are plain steps.

    Returns:
        The grid, without a clock or per-series phases.
    """
    if not len(steps):
        steps = np.diff(ticks) if len(ticks) > 1 else np.array([1 if are_steps else DAY])
    if not are_steps and (monthly := _infer_monthly_grid(ticks, steps)):
        return _assign_name(monthly)
    step = _infer_step(ticks, steps, are_steps)
    phase = find_mode(ticks % step)
    if are_steps:
        return _assign_name(Timeline("step", step, (0,), "", phase))
    if step <= DAY and not is_majority(ticks % step == phase):
        # Irregular times have no phase of their own, so their steps follow the clock.
        phase = 0
    return _assign_name(_drop_unused_slots(Timeline("time", step, (0,), "", phase), ticks))


def _infer_step(ticks: np.ndarray, steps: np.ndarray, are_steps: bool) -> int:
    step = find_mode(steps)
    phases = ticks % step
    if np.mean(steps % step == 0) >= MIN_MULTIPLE_SHARE or np.mean(phases == find_mode(phases)) > MIN_ON_GRID_SHARE:
        return step
    # Rows on some weekdays only, or sparse ones, are seldom a single step apart.
    divisor, median = int(np.gcd.reduce(steps)), float(np.median(steps))
    is_dense = median <= MAX_STEPS_PER_ROW * divisor
    if are_steps:
        return divisor if is_dense else step
    # The second or minute by which a logger drifts is the resolution of its clock, and no step.
    is_step = divisor % SECOND == 0 and (divisor > MINUTE or SECOND < divisor == steps.min())
    if divisor % DAY == 0 or (is_step and is_dense):
        return divisor
    return min(ROUND_STEPS, key=lambda candidate: abs(np.log(candidate / median)))


def match_to_grid(timeline: Timeline, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match times to the steps of a grid.

    Args:
        timeline: The grid.
        ticks: Times on its clock.

    Returns:
        Each time's position, and a mask of the times that count for that step. Any day counts for its month.
    """
    positions = timeline.floor_to_positions(ticks)
    if timeline.unit == "month" and len(timeline.slots) == 1:
        return positions, (to_epoch_months(ticks) - timeline.phase) % timeline.period == 0
    fits = timeline.get_timestamps(positions) == ticks
    is_weekly = timeline.unit == "time" and timeline.period == WEEK and len(timeline.slots) == 1
    if is_weekly and fits.mean() >= MIN_ON_GRID_SHARE:
        nearest = timeline.floor_to_positions(ticks + WEEK // 2)
        distance = np.abs(timeline.get_timestamps(nearest) - ticks)
        return nearest, (distance <= MAX_WEEKLY_SHIFT) & (distance % DAY == 0)
    return positions, fits


def match_exactly(timeline: Timeline, ticks: np.ndarray) -> np.ndarray:
    return np.asarray(timeline.get_timestamps(timeline.floor_to_positions(ticks)) == ticks)


def reconcile_frequency(frequency: Frequency, inferred: Timeline, ticks: np.ndarray) -> Timeline | None:
    """Return the grid that both the setting and the data allow, if there is one."""
    requested = frequency.timeline
    shows_grid = len(ticks) >= MIN_PATTERN_LENGTH
    if requested.unit != inferred.unit and shows_grid:
        return None
    if requested.unit == "month":
        same = (requested.period, len(requested.slots)) == (inferred.period, len(inferred.slots))
        same &= not frequency.names_month or (requested.phase - inferred.phase) % inferred.period == 0
        if same and (requested.slots == inferred.slots or not frequency.is_anchored):
            is_named = frequency.names_month and requested.slots == inferred.slots
            return replace(inferred, phase=requested.phase, name=requested.name) if is_named else inferred
        return requested if not shows_grid and match_exactly(requested, ticks).all() else None
    if frequency.is_anchored and requested.name == inferred.name and len(inferred.slots) == 1:
        return inferred
    if frequency.is_anchored:
        weeks = find_mode((ticks - requested.phase) % requested.period // WEEK)
        requested = replace(requested, phase=requested.phase + weeks * WEEK + find_mode(ticks % DAY))
    elif requested.step_duration == inferred.step_duration and (
        requested.step_duration < DAY or len(inferred.slots) == 1
    ):
        return inferred
    else:
        requested = replace(requested, phase=find_mode(ticks % requested.period))
    # Data whose rows are all several steps apart has another frequency.
    intervals, step = np.diff(ticks), requested.step_duration
    is_coarser = len(intervals) > MIN_PATTERN_LENGTH and min(intervals.min(), inferred.step_duration) > step
    return _assign_name(requested) if match_to_grid(requested, ticks)[1].all() and not is_coarser else None


def _infer_monthly_grid(ticks: np.ndarray, steps: np.ndarray) -> Timeline | None:
    month = YEAR / 12
    rows_per_month = max(1, round(month / np.median(steps)))
    whole_weeks = (4 if rows_per_month == 1 else 2) * WEEK
    if rows_per_month > len(MONTH_PARTS["dekad"]) or (len(steps) > 1 and not (steps % whole_weeks).any()):
        return None
    times = pd.DatetimeIndex(ticks.astype("M8[us]"))
    days, time_of_day = times.day.to_numpy(), find_mode(ticks % DAY)
    if rows_per_month > 1:
        slots = tuple(np.unique(np.where(times.is_month_end, MONTH_END, days)).tolist())
        # Times that are ten days apart also fall on three days of the month, for a while.
        is_dekad = len(ticks) > len(slots) and np.ptp(steps) > 0
        fits = len(slots) == rows_per_month and (rows_per_month == len(MONTH_PARTS["SM"]) or is_dekad)
        return Timeline("month", 1, slots, "", time_of_day=time_of_day) if fits else None
    is_fixed_step = len(steps) > MIN_PATTERN_LENGTH and not np.ptp(steps)
    if is_fixed_step and len(set(days)) >= MIN_PATTERN_LENGTH and not times.is_month_end.all():
        return None
    months = np.maximum(np.round(steps / month).astype(int), 1)
    # Rare sales are a month apart only on average.
    if len(steps) > MIN_RANDOM_INTERVALS and np.mean(np.abs(steps - month * months) <= WEEK) < MIN_ON_GRID_SHARE:
        return None
    period = find_mode(months)
    period = period if np.mean(months % period == 0) > MIN_ON_GRID_SHARE else int(np.gcd.reduce(months))
    base = Timeline("month", period, (1,), "", find_mode(to_epoch_months(ticks) % period), time_of_day)
    weekday = find_mode(times.day_of_week.to_numpy())
    weekmask = "".join(str(int(day == weekday)) for day in calendar.Day)
    rules = [
        replace(base, slots=(MONTH_END,)),
        replace(base, slots=(find_mode(days),)),
        replace(base, slots=(MONTH_END,), roll="backward"),
        replace(base, roll="forward"),
        replace(base, slots=(MONTH_END,), roll="backward", weekdays=weekmask),
        replace(base, slots=(min(22, find_mode((days - 1) // 7) * 7 + 1),), roll="forward", weekdays=weekmask),
    ]
    return max(rules, key=lambda rule: int(match_exactly(rule, ticks).sum()))


def _drop_unused_slots(timeline: Timeline, ticks: np.ndarray) -> Timeline:
    """Leave out the weekdays, and the times of day, that never have a row."""
    step = timeline.period
    ticks = ticks[(ticks - timeline.phase) % step == 0]
    if DAY % step or step < MINUTE or len(ticks) <= len(BUSINESS_DAYS):
        return timeline
    days, clocks = np.divmod(ticks - MONDAY, DAY)
    if days[-1] - days[0] >= MAX_STEPS_PER_ROW * len(ticks):
        return timeline
    weekdays, times, day_count = np.unique(days % 7), np.unique(clocks), len(sort_unique(days))
    occurrences = np.bincount(np.arange(days[0], days[-1] + 1) % 7, minlength=7)
    unused = np.delete(occurrences, weekdays)
    # One empty weekend is evidence, but any other weekday must be empty twice.
    is_repeated = (unused > int(weekdays.tolist() != BUSINESS_DAYS)).all()
    if not (is_repeated and _is_significant(day_count / occurrences[weekdays].sum(), int(unused.sum()))):
        weekdays = np.arange(7)
    if day_count < MIN_PATTERN_LENGTH or not _is_significant(len(ticks) / (day_count * len(times)), day_count):
        times = np.arange(timeline.phase % step, DAY, step)
    if len(weekdays) * len(times) == WEEK // step:
        return timeline
    slots = (weekdays[:, None] * DAY + times).ravel()
    return replace(timeline, period=WEEK, slots=tuple(slots.tolist()), phase=MONDAY)


def _is_significant(fill_rate: float, empty_count: int) -> bool:
    """Return whether chance is unlikely to leave `empty_count` slots empty, given how full the other slots are."""
    return bool(max(MIN_ABSENCE_RATE, 1 - fill_rate) ** empty_count <= SIGNIFICANCE)


def _assign_name(timeline: Timeline) -> Timeline:
    """Return the grid with the name that, as a `frequency` setting, gives this grid again."""
    step = timeline.step_duration
    if timeline.unit == "step":
        name = str(step)
    elif timeline.unit == "month":
        number, unit = next(
            (timeline.period // size, unit)
            for unit, size in (("Y", 12), ("Q", 3), ("M", 1))
            if not timeline.period % size
        )
        edge = "" if timeline.roll else {(1,): "S", (MONTH_END,): "E"}.get(timeline.slots, "")  # type: ignore[arg-type]
        is_fiscal = unit != "M" and edge and timeline.phase != (timeline.period - 1 if edge == "E" else 0)
        anchor = f"-{MONTH_NAMES[timeline.phase]}" if is_fiscal and number == 1 else ""
        parts = {len(days): name for name, days in MONTH_PARTS.items()}
        name = parts.get(len(timeline.slots), f"{number if number > 1 else ''}{unit}{edge}{anchor}")
    else:
        days = [WEEKDAYS[(timeline.phase + slot - MONDAY) // DAY % 7] for slot in timeline.slots]
        unit, size = next((unit, size) for unit, size in TIME_UNITS.items() if not step % size)
        name = f"{step // size if step > size or unit == 'ms' else ''}{unit}"
        if len(timeline.slots) > 1 and step >= DAY:
            name = "B" if days == WEEKDAYS[: calendar.SATURDAY] else "-".join(days)
        elif unit == "W":
            name += f"-{days[0]}"
    return replace(timeline, name=name)
