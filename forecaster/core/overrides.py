"""Overrides: a person's forecasts, each with the origin at which it was made."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel

KEY_COLUMNS = ["series", "target", "position"]
COLUMN_TYPES = {
    "series": "str",
    "target": "str",
    "origin": "str",
    "time": "str",
    "forecast": float,
    "origin_position": np.int64,
    "position": np.int64,
}


@dataclass(frozen=True, eq=False)
class Overrides:
    """An override holds from its origin on, until a later one replaces it. A NaN `forecast` is a withdrawal."""

    table: pd.DataFrame
    """The rows of overrides.csv, oldest first. The positions are those of `origin` and `time` on the timeline."""

    @staticmethod
    def from_table(table: pd.DataFrame) -> Overrides:
        """Build from the columns of `COLUMN_TYPES`, or from an empty table."""
        return Overrides(table.reindex(columns=list(COLUMN_TYPES)).astype(COLUMN_TYPES).reset_index(drop=True))

    def __len__(self) -> int:
        return len(self.table)

    def merge(self, incoming: Overrides) -> Overrides:
        """Add the `incoming` rows that change a value. One that repeats a stored value keeps that one's origin."""
        latest = self.table.drop_duplicates(KEY_COLUMNS, keep="last")
        stored_values = incoming.table[KEY_COLUMNS].merge(latest, "left", KEY_COLUMNS)["forecast"]
        values = incoming.table["forecast"]
        is_changed = (values != stored_values) & (values.notna() | stored_values.notna())
        table = pd.concat([self.table, incoming.table[is_changed]])
        return Overrides.from_table(table.drop_duplicates([*KEY_COLUMNS, "origin_position"], keep="last"))

    def drop_expired(self, panel: Panel, retained_step_count: int) -> Overrides:
        """Drop the overrides of times before the last `retained_step_count` steps of the data."""
        series = find_name_indices(self.table["series"].tolist(), panel.ids)
        stops = (panel.start_positions + panel.observed_lengths)[series]
        stops = stops if panel.end_position is None else panel.end_position + 1
        return Overrides.from_table(self.table[self.table["position"] >= stops - retained_step_count])

    def count_pending(self, panel: Panel, gap: int) -> int:
        """Count the overrides that are not withdrawn, and whose time is over `gap` steps after the data's end."""
        rows = self.drop_expired(panel, -gap).table.drop_duplicates(KEY_COLUMNS, keep="last")
        return int(rows["forecast"].count())

    def lookup_values(self, panel: Panel, origins: Origins, first_lead: int, step_count: int) -> np.ndarray:
        """Return the overrides that had been made at each of `origins`.

        Args:
            panel: Supplies the series and targets.
            origins: The forecast origins.
            first_lead: The distance of the first step from its origin.
            step_count: The number of consecutive steps.
        Returns:
            Shape [origin, step, target]. NaN where there is none, or the series does not exist then.
        """
        rows = self.table.assign(
            series=find_name_indices(self.table["series"].tolist(), panel.ids),
            target=find_name_indices(self.table["target"].tolist(), panel.target_names),
        )
        queries = pd.DataFrame({"series": origins.series, "query_position": panel.get_positions(origins)})
        rows = rows.merge(queries.reset_index(names="query"), on="series")
        rows["step"] = rows["position"] - rows["query_position"] - first_lead
        rows = rows[(rows["origin_position"] <= rows["query_position"]) & rows["step"].between(0, step_count - 1)]
        rows = rows.drop_duplicates(["query", "step", "target"], keep="last")
        values = np.full((len(origins), step_count, len(panel.target_names)), np.nan)
        values[rows["query"], rows["step"], rows["target"]] = rows["forecast"]
        values[~panel.is_within_lifetime(origins, first_lead + np.arange(step_count))] = np.nan
        return values
