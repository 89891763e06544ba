"""Vintages of future covariates: the value for each time, as it was available at each earlier origin."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

MAX_LEAD = (1 << 15) - 1
"""Exceeds the lead of any forecast, so a value with this lead is visible from every origin."""


@dataclass(frozen=True)
class VintageTable:
    """Covariate values indexed by series group, timeline position and lead."""

    names: list[str]
    """The covariate names."""
    group_columns: list[str]
    """The id columns that identify a group."""
    groups: list[str]
    series_groups: dict[str, int]
    """The group index of each series id."""
    keys: np.ndarray
    """Sorted (group, position, lead) rows, shape [row, 3].

    The lead is the number of steps from the first origin that sees the value to its position.
    """
    values: np.ndarray
    """Shape [row, covariate]."""
    date_order: str | None = None
    """The date order of the source file, which resolves ambiguous dates in later files."""
    version: str | None = None
    """A fingerprint of the source file, to detect changes. None unless the table holds all of that file."""

    @cached_property
    def _position_range(self) -> tuple[int, int]:
        return (int(self.keys[:, 1].min()), int(self.keys[:, 1].max())) if len(self.keys) else (0, -1)

    def _encode_cells(self, groups: np.ndarray, positions: np.ndarray) -> np.ndarray:
        low, high = self._position_range
        return np.asarray((groups.astype(np.int64) * (high - low + 1) + positions - low) * (MAX_LEAD + 1))

    @cached_property
    def _codes(self) -> np.ndarray:
        codes = self._encode_cells(self.keys[:, 0], self.keys[:, 1]) + self.keys[:, 2]
        return np.append(codes, np.iinfo(np.int64).max)

    def get_group_indices(self, ids: list[str]) -> np.ndarray:
        """Return the group index of each series id in `ids`, or -1 for a series without vintages."""
        return np.array([self.series_groups.get(series_id, -1) for series_id in ids], int)

    def lookup_values(self, groups: np.ndarray, positions: np.ndarray, origin_positions: np.ndarray) -> np.ndarray:
        """Look up each position in the latest vintage at or before its origin.

        Args:
            groups: Group indices, or -1 for none. Broadcasts with `positions` and `origin_positions`.
            positions: The timeline positions to look up.
            origin_positions: The timeline position of each origin.
        Returns:
            Shape [..., covariate]. NaN where no vintage was available.
        """
        low, high = self._position_range
        cell_codes = self._encode_cells(groups, positions)
        rows = np.searchsorted(self._codes, cell_codes + np.maximum(positions - origin_positions, 0))
        is_found = (
            (self._codes[rows] <= cell_codes + MAX_LEAD) & (groups >= 0) & (positions >= low) & (positions <= high)
        )
        result = np.full((*rows.shape, len(self.names)), np.nan)
        result[is_found] = self.values[rows[is_found]]
        return result

    def slice_positions(self, start: float, stop: float) -> VintageTable:
        """Return the rows whose position is in [`start`, `stop`)."""
        is_selected = (self.keys[:, 1] >= start) & (self.keys[:, 1] < stop)
        return replace(self, keys=self.keys[is_selected], values=self.values[is_selected], version=None)

    def drop_covariate(self, name: str) -> VintageTable:
        is_kept = np.array(self.names) != name
        return replace(self, names=[other for other in self.names if other != name], values=self.values[:, is_kept])

    def to_state(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "by": self.group_columns,
            "groups": self.groups,
            "owners": list(self.series_groups.items()),
            "keys": self.keys,
            "values": self.values,
            "date_order": self.date_order,
            "version": self.version,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> VintageTable:
        keys = state["keys"]
        order = np.lexsort(state["keys"].T[::-1])
        metadata = state["names"], state["by"], state["groups"], dict(state["owners"])
        return VintageTable(*metadata, keys[order], state["values"][order], state["date_order"], state["version"])
