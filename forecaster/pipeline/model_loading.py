"""Loads the predictor and the full history of a stored run."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from forecaster.config.merge_options import MergeOptions
from forecaster.config.options import Options
from forecaster.config.registry import BUILT_IN_MODELS, list_nested_models
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.errors import InputError
from forecaster.ingestion.dataset import Dataset, load_stored_dataset
from forecaster.ingestion.incremental import merge_new_rows
from forecaster.ingestion.sources.files import DataLike, format_path, is_available
from forecaster.ingestion.sources.fingerprint import find_file_by_fingerprint
from forecaster.models.base import Model
from forecaster.pipeline.predictor import Predictor, build_model
from forecaster.runs.run import Run


def load_predictor(run: Run) -> Predictor:
    """Restore the predictor of a run.

    The stored model may use no download, directory or plug-in that the run's config does not name.

    Args:
        run: A finished run.
    Returns:
        The fitted predictor.
    """
    config = run.experiment
    allowed_sources = _collect_external_sources(list_nested_models(config.model))

    def build_allowed_model(experiment: ResolvedExperiment) -> Model:
        if not _collect_external_sources([experiment.model]) <= allowed_sources:
            raise ValueError("it names a model that the config does not")
        return build_model(experiment, build_allowed_model)

    with run.open_model_state() as state:
        if state["model"]["settings"]["model"]["type"] != config.model.type:
            raise ValueError("its model type differs from that of the config")
        predictor = Predictor.from_state(state, build_allowed_model)
    return replace(predictor, overrides=run.overrides)


def _collect_external_sources(models: Iterable[Options]) -> set[tuple[str, str | None]]:
    """Return the (type, weights source) of each model that is a plug-in or loads external weights."""
    return {
        (model.type, model.get_weights_source())
        for model in models
        if model.get_weights_source() or model.type not in BUILT_IN_MODELS
    }


class MissingHistoryError(InputError):
    """The earlier rows of a run that stores only recent ones cannot be found."""


def load_full_history(run: Run, data: DataLike | None, options: MergeOptions) -> Dataset:
    """Merge the stored rows of a run with `data`, and with its dataset where needed.

    The dataset supplies the earlier rows that the run does not store and, if `data` is None, new rows.

    Args:
        run: A finished run.
        data: New or earlier rows, or None.
        options: How `data` is merged.
    Returns:
        The dataset with the full history.
    Raises:
        MissingHistoryError: If the run stores only recent rows and no source has the earlier ones.
    """
    dataset = load_stored_dataset(run)
    if data is not None and _has_full_history(run, (merged := merge_new_rows(dataset, data, options)).panel, [merged]):
        return merged
    experiment = run.experiment
    dataset_options = MergeOptions(as_of=experiment.as_of, accept=options.accept or experiment.accept)
    # Rows added after the first training may be corrections of those in the dataset file.
    has_later_rows = data is not None or run.record.source is not None
    merge_results = list[Dataset]()
    for path in _iter_dataset_paths(run):
        is_moved = path != experiment.dataset
        dataset = merge_new_rows(dataset, path, dataset_options, "history" if has_later_rows or is_moved else "dataset")
        merge_results.append(dataset)
        merged = dataset if data is None else merge_new_rows(dataset, data, options)
        if _has_full_history(run, merged.panel, [*merge_results, merged]):
            notices = [f"Took the earlier rows from {format_path(Path(path))}, the run's dataset."] * is_moved
            return replace(merged, notices=merged.notices + notices)
    if not run.record.holds_all_rows:
        raise MissingHistoryError(
            f"{run.path} keeps only recent rows, and no dataset with the earlier rows was found.",
            code="missing_history",
            remedy="Pass the whole dataset with --data.",
        )
    return dataset


def _iter_dataset_paths(run: Run) -> Iterator[str]:
    if (dataset := run.experiment.dataset) and is_available(dataset):
        yield dataset
    if not run.record.holds_all_rows and (moved_path := _find_moved_dataset(run)):
        yield str(moved_path)


def count_rows_before_run(run: Run, panel: Panel) -> int:
    """Count the rows of `panel` that precede the stored rows of `run`, summed over their common series."""
    series_indices = find_name_indices(run.panel.ids, panel.ids)
    return int(
        np.maximum(
            run.panel.start_positions[series_indices >= 0] - panel.start_positions[series_indices[series_indices >= 0]],
            0,
        ).sum()
    )


def _find_moved_dataset(run: Run) -> Path | None:
    if not (run.record.dataset_file and run.experiment.dataset):
        return None
    directories = [Path(run.experiment.dataset).parent, Path.cwd(), run.path.resolve().parent.parent]
    return find_file_by_fingerprint(run.record.dataset_file, directories)


def _has_full_history(run: Run, panel: Panel, merge_results: list[Dataset]) -> bool:
    """Whether `merge_results` cover, without a gap, the time from the run's first rows to its stored ones."""
    if run.record.holds_all_rows or panel.data_hash == run.record.data_hash:
        return True
    # A run of format 1 does not record `rows_left_out`.
    if count_rows_before_run(run, panel) < max(run.record.rows_left_out, 1):
        return False
    series_indices = find_name_indices(run.panel.ids, panel.ids)
    stored_starts = run.panel.start_positions[series_indices >= 0]
    panel_starts = panel.start_positions[series_indices[series_indices >= 0]]
    covered_from = stored_starts[stored_starts > panel_starts].max()
    for start, end in sorted(
        (merge_result.new_range for merge_result in merge_results if merge_result.new_range),
        key=lambda interval: -interval[1],
    ):
        covered_from = min(covered_from, start) if end + 1 >= covered_from else covered_from
    return bool(covered_from <= panel_starts[stored_starts > panel_starts].min())
