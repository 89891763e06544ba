"""A regular time grid whose steps are indexed by integer positions.

A timestamp is an integer: microseconds since 1970, or the step number on a timeline with unit "step".
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 3600 * SECOND
DAY = 86_400 * SECOND
WEEK = 7 * DAY
YEAR = 365 * DAY + 6 * HOUR
MONDAY = 4 * DAY
WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
MONTH_END = 31
UtcOffsetChanges = tuple[tuple[int, int], ...]
SeriesOverride = tuple[int, UtcOffsetChanges, *tuple[int, ...]]
"""The phase, the UTC offset changes and, optionally, the day of the month of one series."""


def to_epoch_months(timestamps: np.ndarray) -> np.ndarray:
    """Convert microsecond `timestamps` to months since January 1970."""
    return timestamps.astype("M8[us]").astype("M8[M]").astype(np.int64)


def get_month_start_days(months: np.ndarray) -> np.ndarray:
    """Return the first day of each of `months` (since January 1970), in days since 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


@dataclass(frozen=True)
class Timeline:
    """Maps positions to timestamps and back. With n slots, position k is slot k % n of period k // n."""

    unit: Literal["step", "time", "month"]
    period: int
    slots: tuple[int, ...]
    """The offset of each step within the period, in timestamp units; for unit "month", days of the month."""
    name: str
    phase: int = 0
    """The start of period 0, in timestamp units; for unit "month", in months."""
    time_of_day: int = 0
    """For unit "month": microseconds after midnight."""
    roll: Literal["forward", "backward"] | None = None
    """The direction in which a monthly step moves if its day is not in `weekdays`."""
    weekdays: str = "1111100"
    in_utc: bool = False
    """Whether timestamps are UTC instants. Otherwise they are local wall-clock times."""
    utc_offsets: UtcOffsetChanges = ()
    """(first timestamp, UTC offset) pairs, if the source times had UTC offsets."""
    zone: str | None = None
    shows_zone: bool = False
    series_overrides: dict[str, SeriesOverride] = field(default_factory=dict, compare=False)
    """The overrides by series id, for the series whose grid differs from the shared one."""
    is_resampled: bool = False
    """Whether the source rows had a higher frequency than the timeline."""
    holidays_end: int | None = None
    """Holidays after this position are treated as ordinary days, to measure their effect. It is never stored."""

    def to_state(self) -> dict[str, Any]:
        return {
            "unit": self.unit,
            "period": self.period,
            "slots": self.slots,
            "name": self.name,
            "phase": self.phase,
            "clock": self.time_of_day,
            "roll": self.roll,
            "weekdays": self.weekdays,
            "in_utc": self.in_utc,
            "offsets": self.utc_offsets,
            "zone": self.zone,
            "shows_zone": self.shows_zone,
            "own": self.series_overrides,
            "is_resampled": self.is_resampled,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Timeline:
        def to_tuples(value: Any) -> Any:
            return tuple(map(to_tuples, value)) if isinstance(value, list) else value

        return Timeline(
            unit=state["unit"],
            period=state["period"],
            slots=to_tuples(state["slots"]),
            name=state["name"],
            phase=state["phase"],
            time_of_day=state["clock"],
            roll=state["roll"],
            weekdays=state["weekdays"],
            in_utc=state["in_utc"],
            utc_offsets=to_tuples(state["offsets"]),
            zone=state["zone"],
            shows_zone=state["shows_zone"],
            series_overrides={name: to_tuples(value) for name, value in state["own"].items()},
            is_resampled=state["is_resampled"],
        )

    def get_series_timeline(self, series_id: str) -> Timeline:
        """Return this timeline with the overrides of `series_id` applied."""
        if series_id not in self.series_overrides:
            return self
        phase, offsets, *day = self.series_overrides[series_id]
        return replace(self, phase=phase, utc_offsets=offsets, slots=tuple(day) or self.slots)

    @cached_property
    def step_duration(self) -> int:
        """The nominal duration of a step in timestamp units: the mean for months, otherwise the minimum."""
        if self.unit == "month":
            return self.period * 2_629_746 * SECOND // len(self.slots)
        return int(np.diff(self.slots, append=self.slots[0] + self.period).min())

    @property
    def season(self) -> int:
        """The default season length in steps, or 1 if the frequency implies none."""
        if self.unit == "month":
            return max(1, 12 // self.period * len(self.slots)) if 12 % self.period == 0 else 1
        if self.unit == "step":
            return 1
        if len(self.slots) > 1:
            slots_per_day = len({slot % DAY for slot in self.slots})
            return slots_per_day if slots_per_day > 1 else len(self.slots)
        cycles = (MINUTE, HOUR, DAY, WEEK) if self.period < MINUTE else (DAY, WEEK, 52 * WEEK)
        return next((cycle // self.period for cycle in cycles if cycle > self.period and not cycle % self.period), 1)

    def count_steps_in(self, duration_us: int) -> int:
        """Return the step count in `duration_us`, or 0 unless it is a multiple of `period` and the unit is "time"."""
        return (
            duration_us * len(self.slots) // self.period if self.unit == "time" and not duration_us % self.period else 0
        )

    def get_timestamps(self, positions: np.ndarray) -> np.ndarray:
        """Return the timestamp of each of `positions`, in the same shape."""
        periods, slot_indices = np.divmod(np.asarray(positions, np.int64), len(self.slots))
        period_starts = periods * self.period + self.phase
        slots = np.array(self.slots)[slot_indices]
        if self.unit != "month":
            return np.asarray(period_starts + slots)
        days = np.minimum(
            get_month_start_days(period_starts) + slots - 1, get_month_start_days(period_starts + 1) - 1
        ).astype("M8[D]")
        if self.roll:
            days = np.busday_offset(days, 0, self.roll, self.weekdays)
        return np.asarray(days.astype(np.int64) * DAY + self.time_of_day)

    def floor_to_positions(self, timestamps: np.ndarray) -> np.ndarray:
        """Return the position of the step that contains each of `timestamps`. A monthly step covers its whole month."""
        if self.unit != "month" and len(self.slots) == 1:
            return np.asarray((timestamps - (self.phase + self.slots[0])) // self.period)
        if self.unit != "month":
            periods, period_offsets = np.divmod(timestamps - self.phase, self.period)
            return np.asarray(periods * len(self.slots) + np.searchsorted(self.slots, period_offsets, "right") - 1)
        periods = (to_epoch_months(timestamps) - self.phase) // self.period
        if len(self.slots) == 1:
            return np.asarray(periods)
        first_slot = periods * len(self.slots)
        return np.asarray(
            first_slot + sum(timestamps >= self.get_timestamps(first_slot + slot) for slot in range(1, len(self.slots)))
        )

    def assign_steps(self, timestamps: np.ndarray) -> np.ndarray:
        """Return the position of the step that aggregates each timestamp. A month end labels the period before it."""
        if self.unit == "month" and self.slots == (MONTH_END,):
            return replace(self, phase=self.phase - self.period + 1).floor_to_positions(timestamps)
        return self.floor_to_positions(timestamps)

    @property
    def display_zone(self) -> str | None:
        """The time zone whose UTC offsets appear in time labels, if any."""
        return self.zone if self.shows_zone else None

    @property
    def has_unknown_utc_offset(self) -> bool:
        """Whether the timeline is sub-daily and has neither a time zone nor UTC offsets."""
        return self.unit == "time" and self.step_duration < DAY and not (self.in_utc or self.utc_offsets or self.zone)

    def get_utc_offsets(self, timestamps: np.ndarray) -> np.ndarray | None:
        """Return the UTC offset in the label of each of `timestamps`, in microseconds; None if labels have none."""
        if self.display_zone:
            return get_zone_offsets(timestamps, self.display_zone, self.in_utc)
        if not self.utc_offsets:
            return None
        starts, offsets = np.array(self.utc_offsets).T
        return np.asarray(offsets[np.maximum(np.searchsorted(starts, timestamps, "right") - 1, 0)])

    def get_local_timestamps(self, positions: np.ndarray) -> np.ndarray:
        """Return the local wall-clock timestamp of each of `positions`, which calendar features use."""
        timestamps = self.get_timestamps(positions)
        if not self.in_utc:
            return timestamps
        offsets = get_zone_offsets(timestamps, self.zone, True) if self.zone else self.get_utc_offsets(timestamps)
        return timestamps if offsets is None else timestamps + offsets

    def format_positions(self, positions: np.ndarray) -> list[str]:
        """Return the label of each of `positions`: a step number, or an ISO 8601 time at the grid's resolution."""
        timestamps = self.get_timestamps(positions)
        if self.unit == "step":
            return list(map(str, timestamps.tolist()))
        offsets = self.get_utc_offsets(timestamps)
        if offsets is not None and self.in_utc:
            timestamps = timestamps + offsets
        durations = [self.time_of_day] if self.unit == "month" else [self.period, self.phase, *self.slots]
        resolution = int(np.gcd.reduce([DAY, *durations]))
        unit = "us" if resolution % SECOND else "s" if resolution < DAY or offsets is not None else "D"
        texts = pc.cast(pa.array(timestamps.astype("M8[us]").astype(f"M8[{unit}]")), pa.string()).to_pylist()
        if offsets is None:
            return list(texts)
        suffixes = {offset: _format_utc_offset(offset) for offset in set(offsets.tolist())}
        return [text + suffixes[offset] for text, offset in zip(texts, offsets.tolist(), strict=True)]

    def format_position(self, position: int) -> str:
        return self.format_positions(np.array([position]))[0]


def get_zone_offsets(timestamps: np.ndarray, zone: str, in_utc: bool) -> np.ndarray:
    """Look up UTC offsets in a time zone.

    Args:
        timestamps: Microseconds since 1970, shape [n].
        zone: An IANA time zone name.
        in_utc: Whether `timestamps` are UTC instants rather than wall-clock times in `zone`.
    Returns:
        The offsets in microseconds, shape [n].
    """
    times = pd.DatetimeIndex(timestamps.astype("M8[us]"))
    if in_utc:
        return np.asarray(times.tz_localize("UTC").tz_convert(zone).tz_localize(None).asi8 - timestamps)
    instants = times.tz_localize(zone, ambiguous=np.ones(len(timestamps), bool), nonexistent="shift_forward")
    return get_zone_offsets(instants.asi8, zone, True)


def _format_utc_offset(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // MINUTE, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
