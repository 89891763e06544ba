"""Parsed times before they are aligned to a grid, and the error for texts that are no times."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forecaster.errors import InputError

TimeUnit = Literal["time", "step", "year", "fiscal_period", "week", "day_period"]


@dataclass(frozen=True)
class Timestamps:
    """Row i has the time `ticks[codes[i]]`. Every tick is used, but `ticks` may hold a value twice."""

    ticks: np.ndarray
    """Microseconds since 1970 on the clock as written, or plain steps."""
    codes: np.ndarray
    description: str
    """How the cells were parsed, for display only."""
    offsets: np.ndarray | None = None
    """For each tick, the microseconds ahead of UTC, if the cells state them."""
    unit: TimeUnit = "time"
    """What the cells count. Dates, with or without a time of day, are "time"."""
    day_periods: tuple[np.ndarray, np.ndarray] | None = None
    """For periods that are numbered within their day: its midnight, and the microseconds until the period ends."""

    @property
    def are_steps(self) -> bool:
        return self.unit == "step"

    @cached_property
    def sorted_ticks(self) -> np.ndarray:
        """The distinct ticks, sorted."""
        return sort_unique(self.ticks)


@dataclass(frozen=True)
class TimedRows:
    """The rows to align to a grid."""

    timestamps: Timestamps
    series_codes: np.ndarray
    """Each row's index into `series_ids`."""
    series_ids: list[str]
    make_error: Callable[..., InputError]
    """Takes a row index, the problem with its time, and the keywords code, setting and remedy."""


@dataclass
class UnreadableTime(Exception):
    """Some texts are no valid times. The caller knows their location, and raises the `InputError`."""

    mask: np.ndarray
    """Which texts are invalid."""
    problem: str
    """Continues the sentence 'date is "text", ...', without a full stop."""
    remedy: str = "Correct it."
    code: str = "invalid_time"
    setting: str | None = None


def make_timestamps(
    ticks: np.ndarray, description: str, offsets: np.ndarray | None = None, unit: TimeUnit = "time"
) -> Timestamps:
    """Return timestamps with one row for each tick."""
    return Timestamps(ticks.astype(np.int64, copy=False), np.arange(len(ticks)), description, offsets, unit)


def sort_unique(values: np.ndarray) -> np.ndarray:
    """Return the same as `np.unique`, whose hashing is many times slower on times that are nearly sorted."""
    values = np.sort(values)
    return values[np.diff(values, prepend=values[:1] - 1) != 0]


def sort_by_series(series: np.ndarray, *times: np.ndarray) -> np.ndarray:
    """Return the row order by series code, then by each of `times`. NumPy sorts narrow integers in linear time."""
    return np.lexsort((*times[::-1], series.astype(np.min_scalar_type(series.max(initial=0)))))


def extract_groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return the named groups of `pattern`, with "" where a group or the whole pattern does not match."""
    groups = pc.extract_regex(texts, pattern)
    return {name: pc.fill_null(pc.struct_field(groups, name), "") for name in groups.type.names}


def to_integers(digits: pa.Array) -> np.ndarray:
    """Return the numbers, with 0 for an empty text."""
    return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy())
