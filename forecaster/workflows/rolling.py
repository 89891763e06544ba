"""`predict --rolling`: evaluate a stored model on new rows, each forecast from the rows before it."""

import numpy as np

from forecaster.config.merge_options import MergeOptions
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.diagnostics.alerts import flag_new_values, summarize_export_alerts
from forecaster.errors import InputError, format_list
from forecaster.ingestion.dataset import Dataset, load_stored_dataset
from forecaster.ingestion.incremental import merge_new_rows
from forecaster.ingestion.sources.files import DataLike
from forecaster.models.wrappers.log_transform import validate_log_transform
from forecaster.pipeline.rolling_forecast import build_rolling_table, predict_rows
from forecaster.workflows.load import Forecaster, Prediction


def compute_rolling_prediction(
    model: Forecaster, data: DataLike | None, options: MergeOptions, other_options: dict[str, object]
) -> Prediction:
    """Forecast each new row of `data` from the rows before it. The run does not change.

    Args:
        model: A loaded run.
        data: The rows. If the run has them all already, they are all forecast.
        options: How they are merged with the run's.
        other_options: The remaining options of `predict`, which must be None.
    Returns:
        A table with `actual`, `forecast`, the quantiles and `is_anomaly`, and notices about the accuracy.
    Raises:
        InputError: If `data` is None or invalid, or another option is set.
    """
    if data is None:
        raise InputError("--rolling forecasts new rows.", code="invalid_option", remedy="Give them with --data.")
    if names := [f"--{name}" for name, value in other_options.items() if value is not None]:
        problem = f"--rolling forecasts one step for each row, so it does not take {format_list(names)}."
        raise InputError(problem, code="invalid_option", remedy="Leave out one or the other.")
    run = model.run
    dataset = merge_new_rows(load_stored_dataset(run), data, options)
    panel = dataset.model_panel
    validate_log_transform(run.experiment, panel)
    predictor = model.predictor
    forecast, skip_notices = predict_rows(predictor, panel, _select_rows(dataset, run.panel))
    table, summary_lines = build_rolling_table(predictor, panel, forecast)
    notices = [*dataset.notices, *summarize_export_alerts(dataset.alerts), *skip_notices, *summary_lines]
    is_stored = find_name_indices(panel.ids, run.panel.ids)[forecast.origins.series] >= 0
    if (panel.get_positions(forecast.origins[is_stored]) + run.experiment.gap + 1 < run.record.unseen_from).any():
        time = panel.timeline.format_position(run.record.unseen_from)
        notices.append(f"That is optimistic: the model was fitted or selected on the rows before {time}.")
    return Prediction(panel, table, notices)


def _select_rows(dataset: Dataset, stored_panel: Panel) -> Origins:
    """Return the rows of `dataset.model_panel` from each series' first new or changed value to the new rows' end."""
    assert dataset.new_range
    first_position, last_position = dataset.new_range
    true_panel = dataset.panel
    panel = dataset.model_panel
    new_rows = np.flatnonzero((flag_new_values(true_panel, stored_panel) & ~np.isnan(true_panel.targets)).any(axis=1))
    series, first_indices = np.unique(find_series_indices(true_panel.offsets, new_rows), return_index=True)
    start_positions = np.full(len(panel.ids), last_position + 1)
    start_positions[series] = new_rows[first_indices] - true_panel.offsets[series] + true_panel.start_positions[series]
    if not len(new_rows):
        is_in_file = (find_name_indices(panel.ids, dataset.new_ids) >= 0) | ~get_bottom_level_mask(panel)
        start_positions[is_in_file] = first_position
    return Origins.from_ranges(
        np.maximum(start_positions - panel.start_positions, 0),
        np.minimum(last_position + 1 - panel.start_positions, panel.observed_lengths),
    )
