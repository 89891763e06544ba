"""The indicators that are computed from dates: days of the month, dates of the year and holidays."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecaster.config.sections import Covariates
from forecaster.core.timeline import DAY, WEEK, Timeline, get_month_start_days, to_epoch_months
from forecaster.features.holidays import count_holiday_channels, get_day_ranges, list_holidays
from forecaster.pipeline.preprocessing.effects.indicators import NO_LEVEL, Activation, Indicator, Steps

MAX_HOLIDAY_OFFSET_DAYS = 35
"""The longest window on each side of a holiday. It covers Advent and Ramadan."""
MIN_HOLIDAY_INTERVAL_DAYS = 7
"""Days of one name that are closer than this belong to one occurrence of the holiday."""
MONTH_BOUNDARY_DAYS = 5
"""The days at each end of a month that are also counted from that end, and in working days."""
DAYS_IN_EVERY_MONTH = 28
DAYS_IN_EVERY_YEAR = 365
DAY_OF_MONTH = "day of the month"
DATE = "date"


def _get_month_bounds(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    months = to_epoch_months(days * DAY)
    return get_month_start_days(months), get_month_start_days(months + 1)


def _count_working_days(days: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Count Mondays to Fridays in each range; -1 where `days` is a Saturday or a Sunday."""
    counts = np.busday_count(starts.astype("M8[D]"), stops.astype("M8[D]"))
    return np.where(np.is_busday(days.astype("M8[D]")), counts, -1)


def _count_days_since_march(days: np.ndarray) -> np.ndarray:
    """Count from 1 March, so that a leap day shifts no other date."""
    return np.asarray(days - get_month_start_days((to_epoch_months(days * DAY) - 2) // 12 * 12 + 2))


DAY_NUMBERINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "from_month_start": lambda days: days - _get_month_bounds(days)[0],
    "to_month_end": lambda days: _get_month_bounds(days)[1] - 1 - days,
    "working_from_month_start": lambda days: _count_working_days(days, _get_month_bounds(days)[0], days),
    "working_to_month_end": lambda days: _count_working_days(days, days + 1, _get_month_bounds(days)[1]),
    "from_march": _count_days_since_march,
}
"""By the key that a run stores: a function from epoch days to their numbers, which start at 0."""


def count_days_per_step(timeline: Timeline) -> int:
    """Return 1 for steps of up to a day, 7 for weekly steps, and 0 for others, which have no calendar indicators."""
    if timeline.unit != "time":
        return 0
    return 1 if timeline.step_duration <= DAY else 7 * (timeline.step_duration == WEEK)


@dataclass(frozen=True)
class CalendarIndicator(Indicator):
    @abstractmethod
    def compute_levels(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        """Return the level of each of the sorted `positions`, or `NO_LEVEL`."""

    def compute_activation(self, steps: Steps) -> Activation:
        levels = np.full(len(steps.positions), NO_LEVEL, np.int16)
        for timeline, is_member in steps.panel.iter_timelines():
            selector = slice(None) if is_member.all() else is_member[steps.series]
            if len(positions := steps.positions[selector]):
                grid = np.arange(positions.min(), positions.max() + 1)
                levels[selector] = self.compute_levels(timeline, grid).astype(np.int16)[positions - grid[0]]
        return Activation.from_levels(levels)


@dataclass(frozen=True)
class DayIndicator(CalendarIndicator):
    """The steps that contain certain days of each month or year."""

    numbering: str
    """A key of `DAY_NUMBERINGS`."""
    day_numbers: list[int]
    """One for each level."""

    @property
    def level_count(self) -> int:
        return len(self.day_numbers)

    def compute_levels(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        days = timeline.get_local_timestamps(positions)[:, None] // DAY + np.arange(count_days_per_step(timeline))
        # The last entry serves the number -1, and the one before it the leap day.
        level_by_number = np.full(DAYS_IN_EVERY_YEAR + 2, NO_LEVEL)
        level_by_number[self.day_numbers] = np.arange(self.level_count)
        return np.asarray(level_by_number[DAY_NUMBERINGS[self.numbering](days)].max(axis=1))


@dataclass(frozen=True)
class HolidayIndicator(CalendarIndicator):
    region: str
    step_label: str | None
    """Whether the date of a weekly step is its first or its last day."""

    @property
    def covariates(self) -> Covariates:
        return Covariates.model_validate({"holidays": self.region, "step_label": self.step_label})

    def compute_activation(self, steps: Steps) -> Activation:
        activation = super().compute_activation(steps)
        if (holidays_end := steps.panel.timeline.holidays_end) is None:
            return activation
        is_counted = steps.positions[activation.step_indices] <= holidays_end
        return Activation(*(values[is_counted] for values in activation))


@dataclass(frozen=True)
class AnyHolidayIndicator(HolidayIndicator):
    """All holidays together, so that a rare one shares the effect of the others. Level 1 is those on a weekend."""

    @property
    def level_count(self) -> int:
        return 2

    def compute_levels(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        starts, stops = get_day_ranges(timeline, positions, self.covariates)[0]
        holidays = list_holidays(self.region, starts[0], stops[-1])
        levels = np.full(len(positions), NO_LEVEL)
        for level, is_weekend in ((1, True), (0, False)):
            days = [holiday.day for holiday in holidays if holiday.is_weekend == is_weekend]
            levels[np.searchsorted(days, stops) > np.searchsorted(days, starts)] = level
        return levels


@dataclass(frozen=True)
class NamedHolidayIndicator(HolidayIndicator):
    """The holiday `name`, with a level for each offset from it: in days, or in weeks for weekly steps."""

    max_offset: int
    counts_from_first_day: bool
    """If false, offsets count from its nearest day off, which suits an effect that follows its varying length."""

    @property
    def level_count(self) -> int:
        return 2 * self.max_offset + 1

    def compute_levels(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        starts, stops = get_day_ranges(timeline, positions, self.covariates)[0]
        margin = 2 * MAX_HOLIDAY_OFFSET_DAYS
        holidays = list_holidays(self.region, starts[0] - margin, stops[-1] + margin)
        holidays = [holiday for holiday in holidays if holiday.name == self.name]
        days = np.array([holiday.day for holiday in holidays if not (holiday.is_moved and self.counts_from_first_day)])
        if not len(days):
            return np.full(len(positions), NO_LEVEL)
        if self.counts_from_first_day:
            days = days[np.diff(days, prepend=-np.inf) >= MIN_HOLIDAY_INTERVAL_DAYS]
        nearest_days = days[np.searchsorted((days[1:] + days[:-1]) / 2, (starts + stops - 1) / 2)]
        offsets = (stops - 1 - nearest_days) // (stops - starts)
        return np.where(np.abs(offsets) <= self.max_offset, offsets + self.max_offset, NO_LEVEL)


def list_day_of_month_indicators() -> list[Indicator]:
    """Return the candidates for steps of up to a day. Days 29 to 31 are separate, to compete with the month's end."""
    boundary_days = list(range(MONTH_BOUNDARY_DAYS))
    return [
        DayIndicator(DAY_OF_MONTH, "from_month_start", list(range(DAYS_IN_EVERY_MONTH))),
        DayIndicator(DAY_OF_MONTH, "from_month_start", list(range(DAYS_IN_EVERY_MONTH, 31))),
        DayIndicator(DAY_OF_MONTH, "to_month_end", boundary_days),
        DayIndicator(DAY_OF_MONTH, "working_from_month_start", boundary_days),
        DayIndicator(DAY_OF_MONTH, "working_to_month_end", boundary_days),
    ]


def list_holiday_indicators(covariates: Covariates, steps: Steps) -> list[Indicator]:
    """Return the candidates for the holidays during `steps`, under each possible meaning of a weekly step's date."""
    if not (region := covariates.holidays):
        return []
    timeline = steps.panel.timeline
    first_day, last_day = timeline.get_local_timestamps(np.array([steps.positions.min(), steps.positions.max()])) // DAY
    names = dict.fromkeys(
        holiday.name for holiday in list_holidays(region, first_day, last_day) if not holiday.is_moved
    )
    max_offset = MAX_HOLIDAY_OFFSET_DAYS // count_days_per_step(timeline)
    indicators = list[Indicator]()
    for label in ("start", "end") if count_holiday_channels(timeline, covariates) > 1 else (covariates.step_label,):
        indicators.append(AnyHolidayIndicator("holidays", region, label))
        indicators += [
            NamedHolidayIndicator(name, region, label, max_offset, counts_from_first_day)
            for name in names
            for counts_from_first_day in (True, False)
        ]
    return indicators
