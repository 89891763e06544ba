"""Merge new rows into a run's data, and write the next run."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from forecaster.config.merge_options import MergeOptions
from forecaster.core.overrides import Overrides
from forecaster.errors import InputError
from forecaster.ingestion.dataset import Dataset, load_stored_dataset
from forecaster.ingestion.future_rows import merge_future_rows
from forecaster.ingestion.incremental import merge_new_rows
from forecaster.ingestion.overrides import read_overrides
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.vintages.merging import attach_vintages
from forecaster.jobs.progress import ProgressListener
from forecaster.jobs.updating import write_update
from forecaster.models.wrappers.log_transform import validate_log_transform
from forecaster.pipeline.model_loading import MissingHistoryError, count_rows_before_run, load_full_history
from forecaster.runs.locking import lock_runs_directory
from forecaster.splitting.delivery import select_future_origins
from forecaster.workflows.run import Run


def update(
    run: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    future: DataLike | None = None,
    overrides: DataLike | None = None,
    refit: bool = False,
    accept: bool = False,
    merge: str | None = None,
    as_of: object = None,
    runs_dir: str | Path | None = None,
    listener: ProgressListener | None = None,
) -> Run:
    """Merge new or corrected rows, score the run's forecast on them, and write the next run.

    Args:
        run: A run directory, or "latest".
        data: The new or corrected rows. It may be left out if `future`, `overrides` or `refit` is given.
        future: Values of the future covariates, for one scenario.
        overrides: A person's forecasts, with the columns `series`, `time` and `forecast`.
        refit: Whether to retrain the model on every row.
        merge: "upsert", "append" or "replace_range", for these rows. Default: the run's `merge` setting.
        as_of: The last time that the new rows cover. Default: their latest.
        accept: Whether to accept new rows that look like an error of the export.
        runs_dir: The directory in which the new run is created. Default: the parent directory of `run`.
        listener: Receives progress events.
    Returns:
        The new run or, if the arguments change nothing, the existing run that contains these rows.
    """
    if data is None and future is None and overrides is None and not refit:
        raise InputError(
            "There is nothing to update.", code="invalid_option", remedy="Give --data, --future or --overrides."
        )
    if data is None and (merge or as_of is not None):
        raise InputError("--merge and --as-of describe new rows. Give those with --data.", code="invalid_option")
    listener = listener or ProgressListener()
    options = MergeOptions(merge, as_of, accept, reloads_tables=True)
    with lock_runs_directory(run, runs_dir) as runs_directory:
        # The run is moved out only when it is complete, so a killed process leaves only this staging directory.
        staging_directory = runs_directory / ".updating"
        shutil.rmtree(staging_directory, ignore_errors=True)
        parent = Run.open(run, runs_directory)
        dataset, has_full_history = _merge_with_history(parent, data, refit, options)
        validate_log_transform(parent.experiment, dataset.model_panel)
        if future is not None:
            panels, future_notices = merge_future_rows(dataset, future, accept)
            panel, *other_scenarios = panels.values()
            if other_scenarios:
                raise InputError("--future has several scenarios. Give `update` one, or compare them with `predict`.")
            dataset = replace(dataset, panel=panel, notices=dataset.notices + future_notices)
        all_overrides = parent.overrides
        if overrides is not None:
            origins = select_future_origins(dataset.model_panel, parent.experiment)
            new_overrides, override_notices = read_overrides(overrides, dataset, origins)
            all_overrides = all_overrides.merge(new_overrides)
            dataset = replace(dataset, notices=dataset.notices + override_notices)
        if existing_run := _find_equivalent_run(parent, dataset, all_overrides, refit, runs_directory):
            for notice in (*dataset.notices, f"{existing_run.path} already contains all of these rows."):
                listener.on_note(notice)
            return existing_run
        try:
            staged_run = write_update(
                parent, dataset, all_overrides, data is not None, has_full_history, refit, staging_directory, listener
            )
            return Run.from_stored_run(staged_run.move_to(runs_directory, staged_run.path.name))
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _merge_with_history(parent: Run, data: DataLike | None, refit: bool, options: MergeOptions) -> tuple[Dataset, bool]:
    """Return the next run's dataset, and whether it contains the full history."""
    if refit:
        return load_full_history(parent, data, options), True
    stored = load_stored_dataset(parent)
    if data is None:
        panel = attach_vintages(stored.panel, parent.experiment, stored.panel)
        return replace(stored, panel=panel), parent.record.holds_all_rows
    merged = merge_new_rows(stored, data, options)
    if not parent.record.holds_all_rows and count_rows_before_run(parent, merged.panel):
        # Correcting a row older than those that a large run stores requires the intervening rows.
        with suppress(MissingHistoryError):
            return load_full_history(parent, data, options), True
    return merged, parent.record.holds_all_rows


def _find_equivalent_run(
    parent: Run, dataset: Dataset, overrides: Overrides, refit: bool, runs_directory: Path
) -> Run | None:
    """Return `parent`, or an update of it, that has `dataset` and `overrides`, and was refitted if `refit` is set."""
    data_hash = dataset.panel.data_hash
    candidates = [parent] * (parent.panel.data_hash == data_hash)
    for path in Run.list_run_directories(runs_directory):
        with suppress(InputError):
            record = (child := Run.open(path)).record
            has_same_data = record.kind == "update" and record.data_hash == data_hash
            candidates += [child] * (has_same_data and record.source == str(parent.path.absolute()))
    for candidate in candidates:
        has_same_end = candidate.panel.end_position == dataset.panel.end_position
        has_same_tables = candidate.schema_state.get("annotations") == dataset.schema.to_state().get("annotations")
        has_same_inputs = has_same_end and has_same_tables and candidate.source_rows.equals(dataset.source_rows)
        first_table, second_table = (
            rows.drop_expired(dataset.panel, 0).table for rows in (candidate.overrides, overrides)
        )
        if candidate.record.is_refitted >= refit and has_same_inputs and first_table.equals(second_table):
            return candidate
    return None
