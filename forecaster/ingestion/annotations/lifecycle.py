"""Parses the `lifecycle` table."""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.annotations import Lifecycle
from forecaster.errors import InputError, suggest_choice, truncate_text
from forecaster.ingestion.auxiliary_tables import AuxiliaryTable, read_auxiliary_table
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.parsing.identifiers import parse_categories, parse_series_ids
from forecaster.ingestion.parsing.schema import DataSchema

LIFECYCLE_COLUMNS = ("start", "end", "replaces")


def read_lifecycle(path: str, schema: DataSchema, known_ids: Collection[str]) -> Lifecycle:
    """Parse the table at `path`. `known_ids` are the series of the dataset.

    Raises:
        InputError: If a row is invalid, a series has two rows, or `replaces` names an unknown series or forms a cycle.
    """
    experiment = schema.experiment
    attribute_names = list(dict.fromkeys([*experiment.key_columns, *experiment.covariates.static]))
    table = read_auxiliary_table(path, "lifecycle", schema, experiment.series, [*LIFECYCLE_COLUMNS, *attribute_names])
    if table.spelling.keys().isdisjoint(LIFECYCLE_COLUMNS):
        problem = f"{table.raw.source_name} has none of the columns start, end and replaces."
        raise InputError(problem, code="missing_column", setting="lifecycle", remedy="Add or rename one.")
    labels, codes = parse_series_ids(table.raw, [table.spelling[name] for name in experiment.series], known_ids)
    ids = [labels[code] for code in codes]
    table.reject_rows(pd.Index(ids).duplicated(), "this series has an earlier row.", "duplicate_series", "Keep one.")
    ticks = np.column_stack([table.parse_times("start")[:, 0], table.parse_times("end")[:, 1]])
    table.reject_rows(ticks[:, 1] < ticks[:, 0], "end precedes start.", "reversed_range", "Correct one of them.")
    predecessor_ids = _parse_predecessors(table, ids, {*known_ids, *ids})
    attributes = {name: _parse_attribute(table, name) for name in attribute_names if name in table.spelling}
    return Lifecycle(ids, ticks, predecessor_ids, attributes)


def _parse_predecessors(table: AuxiliaryTable, ids: list[str], known_ids: set[str]) -> list[str]:
    # pandas writes integers with a decimal once their column has an empty cell.
    names = [name if name in known_ids else name.removesuffix(".0") for name in table.get_texts("replaces")]
    for name in (name for name in names if name and name not in known_ids):
        problem = f'replaces is "{truncate_text(name)}", which is no series id.'
        table.reject_rows(np.array(names) == name, problem, "unknown_series", suggest_choice(name, sorted(known_ids)))
    try:
        TopologicalSorter({key: [name] for key, name in zip(ids, names, strict=True) if name}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        problem = f"replaces forms a cycle: {truncate_text(' → '.join(cycle))}."
        table.reject_rows(np.isin(ids, cycle), problem, "replacement_cycle", "Empty one of these cells.")
    return names


def _parse_attribute(table: AuxiliaryTable, name: str) -> list[Any]:
    """Return the texts of an id or hierarchy column; of a static one, its labels or numbers, and None where missing."""
    experiment = table.schema.experiment
    column = table.spelling[name]
    if name in experiment.key_columns:
        return table.get_texts(name)
    if name in experiment.covariates.categorical:
        values = list(parse_categories(table.raw, column, experiment.missing_values))
    else:
        decimal = infer_decimal_mark(table.raw, [column], experiment.missing_values)
        values = parse_numbers(table.raw, column, decimal, experiment.missing_values).values.tolist()
    return [None if pd.isna(value) else value for value in values]
