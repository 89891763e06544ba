"""Reads a source in batches that have a row for each time, whether its layout is long or wide."""

from collections.abc import Iterator, Sequence
from itertools import chain

from forecaster.config.schema import Experiment
from forecaster.ingestion.aggregation import MIN_SOURCE_ROWS
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.inference.wide_layout import (
    describe_possible_wide_layout,
    detect_wide_layout,
    propose_wide_settings,
)
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.parsing.unpivot import LongTable, unpivot
from forecaster.ingestion.sources.files import DataLike, read_batches
from forecaster.ingestion.timestamps.time_columns import find_time_columns


def get_batch_rows(experiment: Experiment) -> int | None:
    """Return the size of a batch, or None if the rows cannot be aggregated as they are read."""
    return MIN_SOURCE_ROWS if experiment.aggregate and experiment.time != [] and not experiment.wide else None


def read_long_tables(
    data: DataLike,
    experiment: Experiment,
    schema: DataSchema | None,
    optional_columns: Sequence[str],
    batch_rows: int | None,
) -> Iterator[tuple[LongTable, int]]:
    """Yield each batch of `data` with a row for each time, and its row count in the source.

    Args:
        schema: The schema of the run that `data` continues, or None. Only its explicit container settings bind.
        optional_columns: Columns that are empty if the source lacks them.
        batch_rows: The result of `get_batch_rows`, or more.
    """
    read = schema.explicit_read if schema else experiment.read
    columns = [*chain.from_iterable(experiment.column_roles.values()), *experiment.key]
    # With `aggregate`, the frequency is not that of the file's values.
    list_frequency = None if experiment.aggregate else experiment.frequency
    only_required = experiment.time is not None and not experiment.wide
    time_columns = None if experiment.wide else experiment.time
    for table in read_batches(data, read, columns, only_required, list_frequency, batch_rows):
        # A run that began wide also takes long rows.
        is_long = schema and all(map(table.match_columns, experiment.target)) and not propose_wide_settings(table)
        are_steps = schema.timeline.unit == "step" if schema else read.date_format == "steps"
        if not is_long and (layout := detect_wide_layout(table, experiment, are_steps)):
            long_table = unpivot(table, layout, experiment)
        else:
            long_table = make_long_table(table, experiment, time_columns)
            long_table = long_table._replace(notices=[] if schema else describe_possible_wide_layout(table, experiment))
            time_columns = long_table.time_columns
        yield long_table._replace(table=long_table.table.add_empty_columns(optional_columns)), len(table)


def make_long_table(table: RawTable, experiment: Experiment, time_columns: list[str] | None) -> LongTable:
    """Wrap a table that has a row for each time. Its time columns are found if `time_columns` is None."""
    if time_columns is None:
        named_columns = [name for role, names in experiment.column_roles.items() if role != "time" for name in names]
        time_columns = find_time_columns(
            table, {match for name in named_columns for match in table.match_columns(name)}
        )
    return LongTable(table, time_columns, [], [])
