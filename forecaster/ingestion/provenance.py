"""Finds the lines of the user's file that steps of a panel came from."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from forecaster.ingestion.batches import get_batch_rows, read_long_tables
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.parsing.parser import parse_table, select_data_rows
from forecaster.ingestion.sources.files import DataLike


class StepQuery(NamedTuple):
    series_id: str
    position: int
    column: str
    reference_value: float
    """Of several rows in the step, the one whose value is furthest from this is meant."""


def locate_steps(data: DataLike, dataset: Dataset, queries: Iterable[StepQuery]) -> dict[StepQuery, str]:
    """Return the location of each query that has a row. `data` is read again, so that no run pays for line numbers."""
    queries = list(queries)
    best_rows: dict[StepQuery, tuple[float, str]] = {}
    optional_columns = dataset.panel.vintage_covariates
    batch_rows = get_batch_rows(dataset.experiment)
    for long_table, _ in read_long_tables(data, dataset.experiment, dataset.schema, optional_columns, batch_rows):
        parsed = parse_table(select_data_rows(long_table, dataset.experiment, dataset.panel.ids), dataset.schema)
        rows = parsed.rows
        for query in (query for query in queries if query.series_id in rows.id_set):
            matches = np.flatnonzero(rows.positions == query.position)
            for row in matches[rows.series[matches] == rows.ids.index(query.series_id)].tolist():
                distance = np.nan_to_num(abs(rows.columns[query.column][row] - query.reference_value))
                if query not in best_rows or distance > best_rows[query][0]:
                    best_rows[query] = (distance, parsed.table.locate_row(row))
    return {query: location for query, (_, location) in best_rows.items()}
