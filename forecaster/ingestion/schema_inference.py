"""Infers a dataset's schema, once, from its first batch of rows."""

from dataclasses import replace

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.observations import Observations
from forecaster.ingestion.aggregation import MIN_SOURCE_ROWS
from forecaster.ingestion.base.heuristics import is_nearly_all
from forecaster.ingestion.base.numbers import is_numeric_column
from forecaster.ingestion.coverage import parse_as_of
from forecaster.ingestion.exports import get_timestamps
from forecaster.ingestion.inference.absent_rows import infer_absent
from forecaster.ingestion.inference.sampling import describe_readings, infer_sampling, measure_spacing
from forecaster.ingestion.parsing.parser import DataRows, ParsedTable, parse_table, parse_times
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.parsing.uniqueness import reject_duplicate_steps
from forecaster.ingestion.timestamps.date_parser import infer_time_format
from forecaster.ingestion.timestamps.grid_alignment import infer_grid


def infer_schema(data_rows: DataRows, experiment: Experiment) -> ParsedTable:
    """Infer every setting that `experiment` leaves open.

    What an absent row means depends on the parsed values, so the rows are parsed on the way.

    Returns:
        The parsed rows, whose `schema` parses all later ones.
    Raises:
        InputError: If two readings fit the rows and give different numbers.
    """
    table = data_rows.table
    explicit_read = experiment.read
    if len(data_rows.time_columns) == 1:
        experiment = experiment.copy_with_defaults(timezone=table.get_timezone(data_rows.time_columns[0]))
    time_format = infer_time_format(
        table, data_rows.time_columns, data_rows.series, explicit_read, experiment.frequency
    )
    timeline = infer_grid(parse_times(data_rows, experiment, time_format)[1], experiment)
    categorical_columns = [
        name
        for name in experiment.covariates.columns
        if name in (*experiment.covariates.categorical, *experiment.key_columns)
        or not is_numeric_column(table, data_rows.column_names[name], experiment.missing_values)
    ]
    experiment = experiment.copy_with_changes(
        covariates=experiment.covariates.copy_with_changes(categorical=categorical_columns)
    )
    schema = DataSchema(experiment, timeline, explicit_read, time_format, explicit_read.decimal, timeline)
    parsed = parse_table(data_rows, schema)

    read = table.read_settings.copy_with_defaults(date_order=time_format.date_order, decimal=parsed.schema.decimal)
    experiment = experiment.copy_with_changes(read=read)
    experiment = experiment.copy_with_defaults(frequency=timeline.name, season=timeline.season)
    schema = replace(parsed.schema, experiment=experiment)
    rows = parsed.rows
    if not experiment.absent and not experiment.aggregate:
        reject_duplicate_steps(parsed, parsed.table.get_file_slices())
        rows = rows[parsed.step_order]
    return parsed.with_schema(
        infer_row_meaning(rows, schema, table.source_name, bool(experiment.aggregate) and is_random_sample(rows))
    )


def is_random_sample(rows: Observations) -> bool:
    """Return whether `rows` are a full batch of a source in no order, and so lack most of their neighbours in time."""
    if rows.timestamps is None or len(rows) < MIN_SOURCE_ROWS:
        return False
    gaps = np.diff(rows.timestamps)
    return not (is_nearly_all(gaps >= 0) or is_nearly_all(gaps <= 0))


def infer_row_meaning(rows: Observations, schema: DataSchema, source_name: str, is_sample: bool) -> DataSchema:
    """Return `schema` with the sampling of `rows`; and with `absent`, which a random sample cannot show."""
    experiment = schema.experiment
    if experiment.as_of:
        rows = rows[get_timestamps(rows, schema, rows.times) <= parse_as_of(experiment.as_of, schema)]
    if not rows.has_value(experiment.target).any():
        return replace(schema, experiment=experiment.copy_with_defaults(absent="missing"))
    spacing = measure_spacing(rows) if experiment.aggregate else None
    if not experiment.absent and not is_sample:
        absent = infer_absent(rows, spacing, schema, source_name)
        schema = replace(schema, experiment=experiment.copy_with_changes(absent=absent))
    if spacing and schema.counts_readings and not is_sample:
        schema = replace(schema, readings=describe_readings(rows, spacing, schema)[0])
    return infer_sampling(rows, spacing, schema)
