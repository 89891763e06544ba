"""Typed rows of a dataset, before they become a `Panel`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from forecaster.core.labels import make_categorical

NO_POSITION = -(2**62)
"""Precedes every position and timestamp."""


@dataclass(frozen=True)
class Observations:
    """Source rows, or steps. Steps have no `timestamps`, and are unique and sorted by series and position."""

    ids: list[str]
    series: np.ndarray
    """[row] index into `ids`."""
    positions: np.ndarray
    """[row] position on the timeline."""
    columns: dict[str, Any]
    """[row] floats or a `pd.Categorical`, by column name."""
    weights: np.ndarray
    """[row] number of source rows that it stands for. 0 marks a row that holds only covariates or a filled-in 0."""
    timestamps: np.ndarray | None = None
    """[row] time on the timeline's clock."""
    keys: pa.Array | None = None
    """[row] text of the `key` columns."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray | slice) -> Observations:
        """Select rows by mask, indices or slice. A series without a remaining row loses its id."""
        if isinstance(rows, slice):
            if rows == slice(None):
                return self
        elif rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        series = self.series[rows]
        is_used = np.zeros(len(self.ids), bool)
        is_used[series] = True
        return Observations(
            [self.ids[index] for index in np.flatnonzero(is_used).tolist()],
            series if is_used.all() else (np.cumsum(is_used, dtype=np.int32) - 1)[series],
            self.positions[rows],
            {name: values[rows] for name, values in self.columns.items()},
            self.weights[rows],
            None if self.timestamps is None else self.timestamps[rows],
            None if self.keys is None else self.keys[rows] if isinstance(rows, slice) else self.keys.take(rows),
        )

    @property
    def times(self) -> np.ndarray:
        """The timestamps of source rows, or the positions of steps."""
        return self.positions if self.timestamps is None else self.timestamps

    @property
    def offsets(self) -> np.ndarray:
        """For steps: series i has the rows from offsets[i] up to offsets[i + 1]."""
        return np.searchsorted(self.series, np.arange(len(self.ids) + 1, dtype=self.series.dtype))

    @cached_property
    def id_set(self) -> frozenset[str]:
        return frozenset(self.ids)

    @cached_property
    def _time_range(self) -> tuple[int, int]:
        return int(self.times.min(initial=-NO_POSITION)), int(self.times.max(initial=NO_POSITION))

    def overlaps(self, other: Observations) -> bool:
        """Return whether the time ranges intersect, and a series is in both."""
        is_disjoint = self._time_range[1] < other._time_range[0] or other._time_range[1] < self._time_range[0]
        return not (is_disjoint or self.id_set.isdisjoint(other.id_set))

    def has_value(self, names: Iterable[str]) -> np.ndarray:
        """Return the mask of rows with a number in any of the columns `names`."""
        return np.asarray(~reduce(np.logical_and, (np.isnan(self.columns[name]) for name in names)))

    def clear_values(self, names: Sequence[str], mask: np.ndarray) -> Observations:
        """Return a copy in which the columns `names` are missing in the rows of `mask`."""
        cleared = {name: self.columns[name].copy() for name in names}
        for values in cleared.values():
            values[mask] = np.nan
        return replace(self, columns=self.columns | cleared)

    def to_state(self) -> dict[str, Any]:
        """Return plain data, which `from_state` restores."""
        columns = []
        for name, values in self.columns.items():
            if isinstance(values, pd.Categorical):
                values = values.remove_unused_categories()
                values = [values.codes, values.categories.tolist()]
            columns.append([name, values])
        keys = None
        if self.keys is not None:
            _, offsets, text = pa.concat_arrays([self.keys]).buffers()
            keys = [np.frombuffer(offsets, np.int64)[: len(self) + 1], np.frombuffer(text, np.uint8)]
        return {
            "ids": self.ids,
            "series": self.series,
            "positions": self.positions,
            "columns": columns,
            "weights": self.weights,
            "timestamps": self.timestamps,
            "keys": keys,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Observations:
        keys = None
        if state["keys"] is not None:
            keys = pa.LargeStringArray.from_buffers(len(state["series"]), *map(pa.py_buffer, state["keys"]))
            keys.validate(full=True)
        columns = {
            name: values if isinstance(values, np.ndarray) else make_categorical(*values)
            for name, values in state["columns"]
        }
        return Observations(
            state["ids"], state["series"], state["positions"], columns, state["weights"], state["timestamps"], keys
        )


@dataclass(frozen=True)
class SourceRows:
    """The rows of one or more exports, with the time that those exports cover."""

    parts: list[Observations]
    coverage: np.ndarray
    """[interval, (start, stop)] sorted, disjoint, half-open intervals of timestamps."""
    last_time: int = NO_POSITION
    """The timestamp of the last row with a target value, or `as_of`."""
    compacted_until: int = NO_POSITION
    """Rows before this position have been aggregated into steps. A run keeps those only in its panel."""
    time_ranges: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Half-open intervals of `Observations.times`, from the first to the last row of each export. Never stored."""

    @property
    def is_last_day_cut(self) -> bool:
        """Whether the coverage ends at the last row, and not with its day or slot."""
        return bool(self.coverage[-1, 1] == self.last_time + 1)

    def equals(self, other: SourceRows) -> bool:
        """Return whether both have the same coverage and the same rows, in any order."""
        return np.array_equal(self.coverage, other.coverage) and self._compute_checksum() == other._compute_checksum()

    def _compute_checksum(self) -> int:
        checksum = 0
        for rows in self.parts:
            keys = {} if rows.keys is None else {"keys": rows.keys.to_pandas()}
            columns = {"series": make_categorical(rows.series, rows.ids), "time": rows.times, **keys}
            frame = pd.DataFrame(dict(enumerate([*columns.values(), *rows.columns.values()])))
            checksum += int(pd.util.hash_pandas_object(frame, index=False).to_numpy().sum())
        return checksum % 2**64
