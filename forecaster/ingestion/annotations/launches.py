"""Adds the series that only the `lifecycle` table announces."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.annotations import Lifecycle
from forecaster.core.imputation import get_inactivity_threshold
from forecaster.core.labels import find_name_indices
from forecaster.core.observations import Observations
from forecaster.core.time_ranges import UNBOUNDED, find_position_ranges
from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.base.names import get_natural_sort_key
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.row_operations import overlay_steps

type GroupValues = dict[str, dict[str, Any]]


def find_announced_launches(lifecycle: Lifecycle, schema: DataSchema, observed_ids: list[str], end: int) -> list[str]:
    """Return the series of `lifecycle`, other than `observed_ids`, that are to be forecast from the position `end`.

    A series whose `start` passed long ago without a value is inactive, like a closed one.
    """
    starts, stops = find_position_ranges(schema.timeline, lifecycle.ticks).T
    is_successor = np.array(lifecycle.predecessor_ids) != ""
    is_due = np.where(starts == -UNBOUNDED, is_successor, starts > end - get_inactivity_threshold(schema.timeline))
    is_launch = is_due & (stops > end + 1) & (find_name_indices(lifecycle.ids, observed_ids) < 0)
    return sorted(compress(lifecycle.ids, is_launch), key=get_natural_sort_key)


def add_launch_steps(steps: Observations, lifecycle: Lifecycle, ids: list[str], end: int) -> Observations:
    """Give each of the series `ids` a step at the position `end`, with the static covariates that `steps` lacks."""
    rows = find_name_indices(ids, lifecycle.ids)
    columns = {}
    for name in lifecycle.attributes.keys() & steps.columns.keys():
        values = np.array(lifecycle.attributes[name], object)[rows]
        described_ids = steps[np.asarray(pd.notna(steps.columns[name]))].ids
        values[find_name_indices(ids, described_ids) >= 0] = None
        if isinstance(steps.columns[name], pd.Categorical):
            labels = [value.casefold() if value else None for value in values]
            columns[name] = pd.Categorical(labels, sorted({*filter(None, labels)}, key=get_natural_sort_key))
        else:
            columns[name] = values.astype(float)
    series = np.arange(len(ids), dtype=np.int32)
    launches = Observations(ids, series, np.full(len(ids), end), columns, np.zeros(len(ids), np.int32))
    return overlay_steps(replace(steps, timestamps=None, keys=None), launches)


def add_launch_groups(group_values: GroupValues, lifecycle: Lifecycle, ids: list[str]) -> GroupValues:
    """Return `group_values` with the id and hierarchy values of the series `ids`.

    Raises:
        InputError: If neither the data nor `lifecycle` gives a series its group in the hierarchy.
    """
    result = {}
    for name, values in group_values.items():
        texts = dict(zip(lifecycle.ids, lifecycle.attributes.get(name, ()), strict=False))
        has_integers = all(isinstance(value, int) for value in values.values())
        result[name] = dict(values)
        for key in (key for key in ids if key not in values):
            if not (text := texts.get(key)):
                problem = f'lifecycle gives the new series "{truncate_text(key)}" no {name}.'
                raise InputError(problem, code="empty_id", setting="lifecycle", remedy=f"Add its {name} to the table.")
            result[name][key] = int(text) if has_integers and text.isdecimal() and str(int(text)) == text else text
    return result
