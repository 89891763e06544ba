"""The parsed `exclude` setting, and the parsed `lifecycle` and `covariates.events` tables."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.core.time_ranges import UNBOUNDED, TimeRanges, find_position_ranges


@dataclass(frozen=True)
class Lifecycle:
    """One row per series."""

    ids: list[str]
    ticks: np.ndarray
    """Shape [row, (start, end)], inclusive and on the timeline's clock. ±`UNBOUNDED` where the cell is empty."""
    predecessor_ids: list[str]
    """The series that each one replaces, or an empty text."""
    attributes: dict[str, list[Any]]
    """The id, hierarchy and static columns that the table has. They describe a series that has no rows yet."""

    def get_position_ranges(self, panel: Panel) -> np.ndarray:
        """Return the half-open range of positions of each series of `panel`, shape [series, (start, stop)]."""
        rows = find_name_indices(panel.ids, self.ids)
        ranges = np.tile([-UNBOUNDED, UNBOUNDED], (len(rows), 1))
        for timeline, uses_timeline in panel.iter_timelines():
            is_selected = uses_timeline & (rows >= 0)
            ranges[is_selected] = find_position_ranges(timeline, self.ticks[rows[is_selected]])
        return ranges

    def to_state(self) -> dict[str, Any]:
        return {
            "ids": self.ids,
            "ticks": self.ticks.tolist(),
            "predecessor_ids": self.predecessor_ids,
            "attributes": self.attributes,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Lifecycle:
        ticks = np.array(state["ticks"], np.int64).reshape(-1, 2)
        return Lifecycle(state["ids"], ticks, state["predecessor_ids"], dict(state["attributes"]))


@dataclass(frozen=True)
class Annotations:
    exclusions: TimeRanges | None = None
    lifecycle: Lifecycle | None = None
    events: dict[str, TimeRanges] = field(default_factory=dict)
    """By name. The names are fixed when the model is trained."""

    def __bool__(self) -> bool:
        return bool(self.exclusions or self.lifecycle or self.events)

    def to_state(self) -> dict[str, Any]:
        return {
            "exclusions": self.exclusions and self.exclusions.to_state(),
            "lifecycle": self.lifecycle and self.lifecycle.to_state(),
            "events": [[name, ranges.to_state()] for name, ranges in self.events.items()],
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> Annotations:
        return Annotations(
            state["exclusions"] and TimeRanges.from_state(state["exclusions"]),
            state["lifecycle"] and Lifecycle.from_state(state["lifecycle"]),
            {name: TimeRanges.from_state(ranges) for name, ranges in state["events"]},
        )
