"""Time ranges that apply to some series of a panel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.panel import Panel
from forecaster.core.timeline import DAY, Timeline

UNBOUNDED = 2**60
"""Follows every timestamp and position; its negative precedes them."""
SERIES_ID_KEY = ""
"""The key of `TimeRanges.keys` that holds whole series ids. No column has this name."""


def find_position_ranges(timeline: Timeline, ticks: np.ndarray) -> np.ndarray:
    """Return the steps that overlap each time range.

    Args:
        timeline: The grid.
        ticks: Shape [range, (first, last)], inclusive and on the grid's clock. Either may be ±`UNBOUNDED`.
    Returns:
        Half-open position ranges, shape [range, (start, stop)]. A range between two steps, such as a weekend on a grid
        of business days, is empty.
    """
    is_bounded = np.abs(ticks) < UNBOUNDED
    bounded_ticks = ticks * is_bounded
    if timeline.unit == "time" and timeline.step_duration >= DAY and not timeline.is_resampled:
        # A step stands for its calendar day, whatever time of day labels it.
        bounded_ticks += timeline.get_local_timestamps(timeline.assign_steps(bounded_ticks.max(initial=0)[None])) % DAY
    positions = timeline.assign_steps(bounded_ticks)
    if timeline.unit == "time":
        positions[:, 0] += bounded_ticks[:, 0] >= timeline.get_timestamps(positions[:, 0]) + timeline.step_duration
    positions[:, 1] += 1
    return np.where(is_bounded, positions, ticks)


@dataclass(frozen=True)
class TimeRanges:
    ticks: np.ndarray
    """Shape [range, (first, last)], inclusive and on the timeline's clock."""
    keys: dict[str, list[str]]
    """Per id or hierarchy column, the value that each range requires of a series. An empty text matches any."""

    def to_state(self) -> dict[str, Any]:
        return {"ticks": self.ticks.tolist(), "keys": self.keys}

    @staticmethod
    def from_state(state: dict[str, Any]) -> TimeRanges:
        return TimeRanges(np.array(state["ticks"], np.int64).reshape(-1, 2), dict(state["keys"]))

    def match_series(self, ids: list[str], keys: dict[str, list[Any]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of each group of ranges with equal keys, and the indices of the series that they match.

        `ids` and `keys` are as in `Panel`.
        """
        series_keys = pd.DataFrame({SERIES_ID_KEY: ids} | {name: list(map(str, keys[name])) for name in keys})
        range_indices = dict[tuple[tuple[str, str], ...], list[int]]()
        for index in range(len(self.ticks)):
            conditions = tuple((name, values[index]) for name, values in self.keys.items() if values[index])
            range_indices.setdefault(conditions, []).append(index)
        series_indices: dict[tuple[str, ...], dict[Any, np.ndarray]] = {(): {(): np.arange(len(ids))}}
        for conditions, indices in range_indices.items():
            names, values = tuple(dict(conditions)), tuple(dict(conditions).values())
            if names not in series_indices:
                series_indices[names] = series_keys.groupby(list(names)).indices
            matches = series_indices[names].get(values[0] if len(values) == 1 else values, np.zeros(0, int))
            yield np.array(indices), matches

    def build_row_mask(self, panel: Panel) -> np.ndarray:
        """Return the mask, shape [row], of the rows of `panel` that lie in a range of their series."""
        edges = np.zeros(len(panel.targets) + 1, np.int32)
        lengths = panel.lengths
        groups = list(self.match_series(panel.ids, panel.keys))
        for timeline, uses_timeline in panel.iter_timelines():
            positions = find_position_ranges(timeline, self.ticks)
            for range_indices, series in groups:
                series = series[uses_timeline[series], None]
                for bounds, sign in zip(positions[range_indices].T, (1, -1), strict=True):
                    rows = np.clip(bounds - panel.start_positions[series], 0, lengths[series])
                    np.add.at(edges, panel.offsets[series] + rows, np.int32(sign))
        return np.asarray(np.cumsum(edges[:-1], dtype=np.int32) > 0)
