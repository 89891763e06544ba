"""Parses the `covariates.events` table."""

import numpy as np

from forecaster.core.time_ranges import UNBOUNDED, TimeRanges
from forecaster.errors import InputError, format_list
from forecaster.ingestion.auxiliary_tables import read_auxiliary_table
from forecaster.ingestion.base.names import get_natural_sort_key
from forecaster.ingestion.parsing.schema import DataSchema

MAX_EVENT_NAMES = 50
"""Each name is a covariate with a value in every row, so it costs as much memory and training time as a column."""


def read_events(path: str, schema: DataSchema) -> dict[str, TimeRanges]:
    """Return the time ranges of each event name, in lower case. An event without `end` spans the time of its `start`.

    Raises:
        InputError: If a row is invalid, or there are more than `MAX_EVENT_NAMES` names.
    """
    experiment = schema.experiment
    table = read_auxiliary_table(path, "covariates.events", schema, ["name", "start"], ["end", *experiment.key_columns])
    names = np.array([name.casefold() for name in table.get_texts("name")], object)
    table.reject_rows(names == "", "name is empty.", "empty_event_name", "Give every event a name.")
    columns = {name.strip().casefold() for role_names in experiment.column_roles.values() for name in role_names}
    for name in sorted(columns.intersection(names)):
        problem = f'name is "{name}", which is also a column of the dataset.'
        table.reject_rows(names == name, problem, "duplicate_column", "Rename the event.")
    if len(distinct_names := sorted({*names}, key=get_natural_sort_key)) > MAX_EVENT_NAMES:
        raise InputError(
            f"{table.raw.source_name} has {len(distinct_names):,} event names ({format_list(distinct_names)}), "
            f"and the limit is {MAX_EVENT_NAMES}.",
            code="too_many_events",
            setting="covariates.events",
            value=len(distinct_names),
            remedy="Give events of one kind the same name, so that they share an effect.",
        )
    ticks = table.parse_times("start")
    table.reject_rows(ticks[:, 0] == -UNBOUNDED, "start is empty.", "invalid_time", "Give every event its start.")
    last_ticks = table.parse_times("end")[:, 1]
    is_open_ended = np.char.find(table.get_texts("end"), "9999") >= 0
    ticks[:, 1] = np.where((last_ticks < UNBOUNDED) | is_open_ended, last_ticks, ticks[:, 1])
    table.reject_rows(ticks[:, 1] < ticks[:, 0], "end precedes start.", "reversed_range", "Correct one of them.")
    keys = {name: np.array(table.get_texts(name), object) for name in experiment.key_columns if name in table.spelling}
    masks = {name: names == name for name in distinct_names}
    return {
        name: TimeRanges(ticks[mask], {column: values[mask].tolist() for column, values in keys.items()})
        for name, mask in masks.items()
    }
