"""Public-holiday features: counts per step, and the distance to the nearest holiday."""

import datetime
import re
import warnings
import zlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from forecaster.config.resolved import ResolvedCovariates
from forecaster.config.sections import Covariates
from forecaster.core.timeline import DAY, MONTH_END, WEEK, Timeline, get_month_start_days, to_epoch_months
from forecaster.errors import InputError, format_list, make_setting_error

MAJORITY_REGION_SHARE = 2 / 3
MAX_HOLIDAY_DISTANCE_DAYS = 14
SENTINEL_DAY = 10**8
MOVED_QUALIFIERS = "observed|in lieu|substitute"
MOVED_PATTERN = re.compile(rf"\((?:{MOVED_QUALIFIERS})")
QUALIFIER_PATTERN = re.compile(rf" \((?:estimated|{MOVED_QUALIFIERS})[^)]*\)")
"""The suffixes that the `holidays` library adds to a name in only some years."""


class Holiday(NamedTuple):
    day: int
    """Days since 1970."""
    name: str
    is_moved: bool
    """Whether it is a day off in place of a holiday on another date."""
    is_weekend: bool


def normalize_holiday_name(name: str) -> str:
    """Remove suffixes such as "(estimated)" and "(observed)" from `name`, so that it is the same in every year."""
    return QUALIFIER_PATTERN.sub("", name)


def list_holidays(region_code: str, first_day: int, last_day: int) -> list[Holiday]:
    """List, by day, the holidays in the years from epoch day `first_day` to `last_day`, with normalized names."""
    calendar = _load_holidays(region_code, _get_year_range(first_day, last_day))
    return [
        Holiday(
            int(np.datetime64(day).astype(int)),
            normalize_holiday_name(name),
            bool(MOVED_PATTERN.search(name)),
            day.weekday() in calendar.weekend,
        )
        for day in sorted(calendar)
        for name in calendar.get_list(day)
    ]


def count_holiday_channels(timeline: Timeline, covariates: Covariates) -> int:
    """Count the channels that hold holiday counts.

    The date of a weekly step may label its start or its end. Unless `covariates.step_label` specifies which, the model
    gets one channel for each interpretation.

    Args:
        timeline: The time grid.
        covariates: The config's covariate settings.
    Returns:
        0 without `covariates.holidays`, otherwise 1 or 2.
    """
    is_label_ambiguous = timeline.unit == "time" and timeline.step_duration >= WEEK and not timeline.is_resampled
    return bool(covariates.holidays) * (2 if is_label_ambiguous and not covariates.step_label else 1)


def count_holidays_per_step(timeline: Timeline, positions: np.ndarray, covariates: Covariates) -> list[np.ndarray]:
    """Return the number of holidays at each of the sorted `positions`, as one array per holiday channel."""
    if not covariates.holidays:
        return []
    day_ranges = get_day_ranges(timeline, positions, covariates)
    calendar = _load_holidays(
        covariates.holidays,
        _get_year_range(
            min(day_range[0][0] for day_range in day_ranges), max(day_range[1][-1] for day_range in day_ranges)
        ),
    )
    dates = np.array(_list_counted_holidays(calendar, timeline, covariates), "M8[D]").astype(np.int64)
    return [np.searchsorted(dates, stops) - np.searchsorted(dates, starts) for starts, stops in day_ranges]


def find_nearest_holidays(timeline: Timeline, positions: np.ndarray, covariates: ResolvedCovariates) -> np.ndarray:
    """Find the holiday nearest to each of the sorted `positions`.

    Returns:
        Shape [2, position]: a hash of the holiday's name, and the signed distance from it in days, or in steps if they
            are a week or longer.
    """
    assert covariates.holidays
    starts, stops = get_day_ranges(timeline, positions, covariates)[0]
    calendar = _load_holidays(
        covariates.holidays,
        _get_year_range(starts[0] - MAX_HOLIDAY_DISTANCE_DAYS, stops[-1] + MAX_HOLIDAY_DISTANCE_DAYS),
    )
    days = _list_counted_holidays(calendar, timeline, covariates)
    names = [calendar.get_list(day)[0] for day in days]
    if covariates.normalizes_holiday_names:
        names = list(map(normalize_holiday_name, names))
    # A code depends only on the name, so it is the same for any range of years.
    holiday_codes = np.array([0, *(zlib.crc32(name.encode()) % 2**20 for name in names), 0])
    dates = np.array([-SENTINEL_DAY, *np.array(days, "M8[D]").astype(np.int64), SENTINEL_DAY])
    nearest = np.searchsorted((dates[1:] + dates[:-1]) / 2, (starts + stops - 1) / 2)
    return np.stack([holiday_codes[nearest], (stops - 1 - dates[nearest]) // (stops - starts)])


def get_excluded_holiday_names(timeline: Timeline, positions: np.ndarray, covariates: Covariates) -> list[str]:
    """Name the holidays near each step that the holiday counts exclude, because they follow `timeline.holidays_end`.

    Args:
        timeline: The time grid.
        positions: Sorted positions on `timeline`.
        covariates: The config's covariate settings; `holidays` must be set.
    Returns:
        For each position, the names of those within the step, or else of the nearest one, or "" if none is within
            `MAX_HOLIDAY_DISTANCE_DAYS`.
    """
    assert covariates.holidays
    starts, stops = get_day_ranges(timeline, positions, covariates)[0]
    calendar = _load_holidays(
        covariates.holidays,
        _get_year_range(starts[0] - MAX_HOLIDAY_DISTANCE_DAYS, stops[-1] + MAX_HOLIDAY_DISTANCE_DAYS),
    )
    days = sorted(calendar.keys() - _list_counted_holidays(calendar, timeline, covariates))
    dates = np.array([SENTINEL_DAY, *np.array(days, "M8[D]").astype(np.int64)])
    distances = np.maximum(starts[:, None] - dates, dates - stops[:, None] + 1)
    distances[:, 0] = MAX_HOLIDAY_DISTANCE_DAYS
    names = ["", *(normalize_holiday_name(calendar.get_list(day)[0]) for day in days)]
    # A monthly step may contain several holidays.
    names_in_step = [
        ", ".join(dict.fromkeys(names[index] for index in np.flatnonzero(step_distances <= 0)))
        for step_distances in distances
    ]
    return [
        step_names or names[nearest]
        for step_names, nearest in zip(names_in_step, distances.argmin(axis=1), strict=True)
    ]


def _list_counted_holidays(calendar: Any, timeline: Timeline, covariates: Covariates) -> list[datetime.date]:
    """Return the sorted dates of `calendar`, up to `timeline.holidays_end` if that is set."""
    if timeline.holidays_end is None:
        return sorted(calendar)
    stop_day = get_day_ranges(timeline, np.array([timeline.holidays_end]), covariates)[-1][1][0]
    return sorted(day for day in calendar if np.datetime64(day).astype(int) < stop_day)


def get_day_ranges(
    timeline: Timeline, positions: np.ndarray, covariates: Covariates
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each holiday channel, the (start, exclusive stop) epoch days of each step."""
    previous_days, days, next_days = (timeline.get_local_timestamps(positions + shift) // DAY for shift in (-1, 0, 1))
    if timeline.step_duration < WEEK:
        return [(days, days + 1)]
    ranges_by_label = {"start": (days, next_days), "end": (previous_days + 1, days + 1)}
    if covariates.step_label:
        return [ranges_by_label[covariates.step_label]]
    if timeline.unit == "month" and len(timeline.slots) == 1:
        is_end_labelled = timeline.slots == (MONTH_END,) or (
            timeline.period > 1 and (timeline.phase + 1) % timeline.period == 0
        )
        first_months = to_epoch_months(days * DAY) - (timeline.period - 1) * is_end_labelled
        return [(get_month_start_days(first_months), get_month_start_days(first_months + timeline.period))]
    if timeline.unit == "month":
        return [ranges_by_label["end" if MONTH_END in timeline.slots else "start"]]
    return list(ranges_by_label.values())[: count_holiday_channels(timeline, covariates)]


def _get_year_range(first_day: int, last_day: int) -> range:
    first_year, last_year = np.array([first_day, last_day]).astype("M8[D]").astype("M8[Y]").astype(int) + 1970
    return range(max(first_year, 1), min(last_year, 2200) + 1)


def _load_holidays(region_code: str, years: range, warning_messages: list[Any] | None = None) -> Any:
    """Load the calendar of `region_code`, and append the library's warnings to `warning_messages`."""
    import holidays

    country, _, region = region_code.upper().replace("_", "-").partition("-")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            calendar = holidays.country_holidays(country, region or None, years, language="en_US")
    except NotImplementedError, TypeError, AttributeError:
        raise _make_holidays_error(region_code, "Give a country code, such as US or DE-BY.") from None
    if warning_messages is not None:
        warning_messages += [warning.message for warning in caught_warnings or [] if warning.category is UserWarning]
    return calendar


def validate_holiday_coverage(region_code: str, timeline: Timeline, first_position: int, last_position: int) -> None:
    """Raise `InputError` unless the calendar of `region_code` is complete from `first_position` to `last_position`.

    The `holidays` library returns too few dates, or none, outside its coverage. The missing holidays would be treated
    as working days.
    """
    years = _get_year_range(*timeline.get_local_timestamps(np.array([first_position, last_position])) // DAY)
    warning_messages = list[Any]()
    calendar = _load_holidays(region_code, years, warning_messages)
    remedy = "Start later with split.train, or give the holidays as a future covariate."
    if warning_messages:
        raise _make_holidays_error(
            region_code,
            f"The holidays of {years[0]} to {years[-1]} are known only in part: {warning_messages[0]} {remedy}",
        )
    if years and (years[0] < calendar.start_year or years[-1] > calendar.end_year):
        coverage_text = f"Its holidays are known from {calendar.start_year} to {calendar.end_year}"
        raise _make_holidays_error(
            region_code, f"{coverage_text}, but the rows need {years[0]} to {years[-1]}. {remedy}"
        )
    if years and calendar.subdivisions and not calendar.subdiv:
        regions = [type(calendar)(subdiv=region, years=years[-1]) for region in calendar.subdivisions]
        counts = Counter(day for region in regions for day in region if day not in calendar and day.weekday() < 5)
        if missing_days := [
            day for day, region_count in counts.items() if region_count > MAJORITY_REGION_SHARE * len(regions)
        ]:
            region_names = format_list([f"{calendar.country}-{region}" for region in calendar.subdivisions], 8)
            raise _make_holidays_error(
                region_code,
                f"That lacks holidays of most regions, such as {min(missing_days)}. Name one: {region_names}.",
            )


def _make_holidays_error(region_code: str, message: str) -> InputError:
    return make_setting_error("covariates.holidays", f'covariates.holidays is "{region_code}". {message}')
