"""The decisions about a time column, which are inferred once and stored in the run."""

import calendar
from dataclasses import dataclass, replace

from forecaster.core.timeline import DAY, HOUR, MINUTE, MONDAY, MONTH_END, WEEK, Timeline

WEEK_CALENDARS = {int(calendar.MONDAY): "ISO weeks, from Monday", int(calendar.SUNDAY): "CDC weeks, from Sunday"}
"""By the weekday that a week starts on. In both, week 1 is the one that holds 4 January."""


@dataclass(frozen=True)
class TimeFormat:
    """How to parse the time columns. Every field is a JSON value, and None means "not known"."""

    date_order: str | None = None
    """dmy, mdy or ymd."""
    date_format: str | None = None
    """The `read.date_format` setting. Every cell must fit it, or be an ISO date."""
    number_format: str | None = None
    """What plain numbers mean: steps, years, excel, an epoch unit, compact (20240301, 202409) or ordinal (2024061)."""
    year_suffix: str | None = None
    """What 12 is in 2011-12 or 201112: a month, a week or a fiscal_year."""
    week_start: int | None = None
    """A key of `WEEK_CALENDARS`."""
    fiscal_start_month: int | None = None
    """From 1 for January."""
    labels_fiscal_end: bool | None = None
    """Whether a fiscal period is dated by its last day."""
    day_part: str | None = None
    """What a column of numbers beside the date holds: the hour, the time as hhmm, or the number of a period."""
    period_minutes: int | None = None
    """The duration of such a period."""
    first_year: int | None = None
    """Two-digit years lie in the hundred years from this one."""
    has_clock_ranges: bool | None = None
    """Whether 01:00-02:00 is a range, as opposed to a time with a UTC offset."""
    has_local_zone_names: bool | None = None
    """Whether GMT names a local clock, as it does beside BST, as opposed to a UTC offset of 0."""
    rounding: str | None = None
    """A key of `jitter.RESOLUTIONS`, to which times with jitter are rounded."""

    def with_defaults(self, **defaults: object) -> TimeFormat:
        """Return a copy in which the fields that are not known have these values."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})  # type: ignore[arg-type]


def apply_calendar(time_format: TimeFormat, timeline: Timeline) -> TimeFormat:
    """Fill the unknown fields that a grid determines, such as the week calendar of a grid of Sundays.

    Args:
        time_format: The format so far. Its known fields are kept.
        timeline: A run's grid, or the one that `frequency` names.

    Returns:
        The completed format.
    """
    if timeline.unit == "step":
        return time_format.with_defaults(number_format="steps")
    if timeline.unit == "month":
        return _apply_fiscal_calendar(time_format, timeline)
    if timeline.is_resampled:
        return time_format
    if timeline.step_duration <= HOUR:
        return time_format.with_defaults(period_minutes=timeline.step_duration // MINUTE or None)
    weekday = (timeline.phase + timeline.slots[0] - MONDAY) // DAY % 7
    if timeline.step_duration % WEEK or weekday not in WEEK_CALENDARS:
        return time_format
    return time_format.with_defaults(year_suffix="week", week_start=weekday)


def _apply_fiscal_calendar(time_format: TimeFormat, timeline: Timeline) -> TimeFormat:
    labels_end = timeline.slots == (MONTH_END,)
    if timeline.period % 3 or not (timeline.phase or labels_end):
        return time_format
    # Plain QE closes calendar quarters, although its phase is March.
    is_calendar_year = labels_end and timeline.phase == timeline.period - 1 and "-" not in timeline.name
    start_month = 1 if is_calendar_year else (timeline.phase + labels_end) % 12 + 1
    return time_format.with_defaults(fiscal_start_month=start_month, labels_fiscal_end=labels_end)
