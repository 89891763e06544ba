"""Loads the dataset of an experiment."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.alerts import Alert
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.observations import SourceRows
from forecaster.core.panel import Panel
from forecaster.errors import InputError, format_count, make_setting_error
from forecaster.ingestion.aggregation import aggregate_rows
from forecaster.ingestion.annotations.loading import describe_unmatched_rows, load_annotations
from forecaster.ingestion.annotations.model_panel import build_model_panel
from forecaster.ingestion.base.limits import SizeLimitError
from forecaster.ingestion.coverage import describe_gaps
from forecaster.ingestion.inference.absent_rows import reject_absent_last_day
from forecaster.ingestion.loader import Loader
from forecaster.ingestion.panel_builder import PanelInputs, build_panel
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.sources.files import DataLike, read_table
from forecaster.ingestion.validation import Batch, validate_rows
from forecaster.ingestion.vintages.detection import reject_vintage_table
from forecaster.ingestion.vintages.merging import attach_vintages
from forecaster.ingestion.vintages.parsing import read_vintage_table

MAX_LEAKING_SHARE = 0.05
"""So few steps without a sale or a covariate are holidays, from which a model learns nothing about the others."""


@dataclass(frozen=True)
class Dataset:
    """A panel, with all that is needed to merge new rows into it."""

    panel: Panel
    """The true rows, which a run stores."""
    schema: DataSchema
    source_rows: SourceRows
    """The coverage, and the source rows that a run stores."""
    source_name: str
    row_count: int
    time_description: str = "in the earlier run"
    notices: list[str] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    new_ids: list[str] = field(default_factory=list)
    """After a merge: the series of the new rows."""
    new_range: tuple[int, int] | None = None
    """After a merge: the first and last positions of the new rows."""

    @property
    def experiment(self) -> Experiment:
        """The config, with every inferred setting filled in."""
        return self.schema.experiment

    @property
    def season(self) -> int:
        return self.experiment.season or self.panel.timeline.season

    @cached_property
    def model_panel(self) -> Panel:
        """The panel that models and scores see: `panel` with the annotations applied."""
        return build_model_panel(self.panel, self.schema.annotations, self.experiment)

    def with_experiment(self, experiment: Experiment) -> Dataset:
        return replace(self, schema=replace(self.schema, experiment=experiment))


def load_dataset(experiment: Experiment, data: DataLike | None = None) -> Dataset:
    """Infer the schema of a dataset, and load and validate its rows.

    Args:
        experiment: The config as the user gave it.
        data: A file or DataFrame that replaces the config's dataset.
    Returns:
        The dataset.
    Raises:
        InputError: If the data is invalid or ambiguous.
    """
    source = experiment.dataset if data is None else data
    if source is None:
        raise make_setting_error("dataset", "dataset is missing. Name the data file, as in `dataset: sales.csv`.")
    issued = experiment.covariates.issued
    vintage_table = read_vintage_table(issued.dataset, experiment, issued) if issued else None
    issued_names = [
        name for name in experiment.covariates.future if vintage_table and vintage_table.match_columns(name)
    ]
    loader = Loader(experiment, None, experiment.as_of, optional_columns=issued_names)
    try:
        source_rows = loader.load_rows(source)
    except InputError as error:
        if error.code == "duplicate_time" and not experiment.wide:
            # The loader read only the columns that the config names.
            with suppress(SizeLimitError):
                reject_vintage_table(read_table(source, experiment.read, experiment.target), experiment)
        raise
    name = loader.source_name
    notices = loader.notices
    (steps,) = source_rows.parts
    if loader.schema.keeps_source_rows:
        rows = steps
        steps = aggregate_rows(rows, loader.add_readings(rows), source_rows.coverage, notices)
        if loader.schema.is_absent_zero and not (experiment.absent or experiment.as_of):
            reject_absent_last_day(source_rows, name, loader.has_files_by_series)
        if len(steps) < loader.row_count:
            step_count = format_count(len(steps), "step")
            notices.append(
                f"{loader.row_count:,} rows were aggregated into {step_count} by their {experiment.aggregate}."
            )
    schema = load_annotations(loader.schema, steps.ids)
    if not experiment.accept:
        has_as_of = bool(experiment.as_of)
        validate_rows(
            Batch(name, schema, steps, source_rows, loader.extremes, loader.units, has_as_of, loader.key_matches)
        )
    panel = build_panel(steps, PanelInputs(schema, source_rows, name, loader.group_values, loader.units), notices)
    panel = attach_vintages(panel, schema.experiment, table=vintage_table)
    notices += describe_unmatched_rows(schema.annotations, panel)
    _reject_leaking_covariates(panel, schema, name)
    alerts = describe_gaps(source_rows.coverage, schema.timeline)
    stored_rows = select_rows_to_store(source_rows, schema)
    return Dataset(panel, schema, stored_rows, name, loader.row_count, loader.time_description, notices, alerts)


class StoredRun(Protocol):
    """The part of a `Run` that holds its dataset."""

    @property
    def experiment(self) -> Experiment: ...
    @property
    def panel(self) -> Panel: ...
    @property
    def schema_state(self) -> dict[str, Any]: ...
    @property
    def source_rows(self) -> SourceRows: ...
    def translate_read_errors(self, file_name: str) -> AbstractContextManager[None]: ...


def load_stored_dataset(run: StoredRun) -> Dataset:
    """Return the dataset that the finished `run` stores."""
    with run.translate_read_errors("schema.json"):
        schema = DataSchema.from_state(run.schema_state, run.experiment, run.panel.timeline)
    return Dataset(run.panel, schema, run.source_rows, "the rows of the run", int(run.panel.observed_lengths.sum()))


def select_rows_to_store(source_rows: SourceRows, schema: DataSchema) -> SourceRows:
    """Drop the rows that the panel holds in full: steps, compacted rows, and those that give only covariates."""
    (rows,) = source_rows.parts
    if not schema.keeps_source_rows:
        return replace(source_rows, parts=[])
    return replace(source_rows, parts=[rows[(rows.positions >= source_rows.compacted_until) & (rows.weights > 0)]])


def _reject_leaking_covariates(panel: Panel, schema: DataSchema, source_name: str) -> None:
    """A future covariate that is written only beside sales would tell the model which steps have one."""
    names = [name for name in schema.experiment.covariates.future if name not in panel.vintage_covariates]
    if not schema.is_absent_zero or not names:
        return
    panel = select_bottom_level(panel)
    is_zero = ~panel.targets.any(axis=1)
    for name in names:
        if (share := np.mean(is_zero & np.isnan(panel.covariates[name]))) > MAX_LEAKING_SHARE:
            raise InputError(
                f"{source_name} has no {name} for the {share:.0%} of steps without a sale, so it would leak the sales.",
                code="leaking_covariate",
                setting="covariates.future",
                remedy=f"Add rows for those steps, with 0 and their {name}, or list it under covariates.past.",
            )
