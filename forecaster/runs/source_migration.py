"""Derives schema.json and source.npz, which are new in format 3, from the artifacts of an earlier run."""

from typing import Any

import numpy as np

from forecaster.core.observations import Observations, SourceRows
from forecaster.core.timeline import DAY, Timeline

StoredContent = dict[str, Any]
FIRST_FORMAT_WITH_SCHEMA = 3


def derive_schema(panel_state: StoredContent, read: StoredContent, request: StoredContent) -> StoredContent:
    """Return the content of schema.json.

    Args:
        panel_state: The content of data.npz in format 2.
        read: The `read` section of config.yaml, with what was inferred.
        request: The config as the user gave it. It is empty in a finished run of format 1.
    """
    sampling = panel_state["pending"].get("habits", {})
    hours = panel_state["timeline"]["hours"]
    return {
        # `date_format` was never inferred.
        "read": {"date_format": read.get("date_format")} | request.get("read", {}),
        "time_format": {name: read.get(name) for name in ("date_order", "date_format")},
        "decimal": read.get("decimal"),
        "source_grid": sampling.get("grid", panel_state["timeline"]),
        "open_weekdays": sampling.get("weekdays", list(range(7))),
        "core_hours": [hours] * 7 if hours and not sampling.get("is_regular") else None,
        "max_pause": DAY,
        "readings": {},
    }


def derive_source_rows(panel_state: StoredContent) -> SourceRows:
    """Return the coverage and source rows of a format 2 panel, which has only its latest rows, without keys."""
    timeline = Timeline.from_state(panel_state["timeline"])
    last_position = int((panel_state["first"] + panel_state["known"]).max()) - 1
    last_position = max(last_position, panel_state["end"] or last_position)
    before_start, last_time, after_end = timeline.get_timestamps(
        np.array([panel_state["first"].min() - 1, last_position, last_position + 1])
    ).tolist()
    if not (pending := panel_state["pending"]):
        return SourceRows([], np.array([[before_start + 1, after_end]]), last_time, last_position + 1)
    grid = Timeline.from_state(pending["habits"]["grid"])
    first_times, last_times, whole_from = np.array(pending["spans"]).T
    starts = grid.get_timestamps(grid.floor_to_positions(first_times))
    stops = grid.get_timestamps(grid.floor_to_positions(last_times) + 1)
    starts[0] = min(starts[0], before_start + 1)
    if (hours := panel_state["timeline"]["hours"]) and not pending["habits"]["is_regular"]:
        stops = np.where((last_times % DAY > 0) & (last_times % DAY < hours[1]), last_times + 1, stops)
    positions = timeline.assign_steps(pending["ticks"])
    weights = pending["weights"].astype(np.int32)
    rows = Observations.from_state(
        pending | {"positions": positions, "weights": weights, "timestamps": pending["ticks"], "keys": None}
    )
    compacted_until = int(whole_from.min())
    rows = rows[(positions >= compacted_until) & (rows.times <= last_times[-1])]
    return SourceRows([rows], np.column_stack([starts, stops]), int(last_times[-1]), compacted_until)
