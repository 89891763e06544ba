"""Load a run's model into memory for repeated forecasts."""

import os
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.config.merge_options import MergeOptions
from forecaster.config.schema import Experiment
from forecaster.config.training import MAX_STEPS
from forecaster.core.forecast import SplitForecast
from forecaster.core.labels import SCENARIO_COLUMN, restore_column_types
from forecaster.core.panel import Origins, Panel
from forecaster.diagnostics.alerts import build_alerts_table, collect_alerts, summarize_alerts
from forecaster.diagnostics.change_alerts import detect_changes
from forecaster.diagnostics.data_checks import check_delivery_period, check_forecast_inputs, check_series_lengths
from forecaster.diagnostics.extrapolation import detect_extrapolation
from forecaster.diagnostics.model_checks import FLAT_FORECAST_MESSAGE, is_flat_forecast
from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.annotations.model_panel import build_model_panel
from forecaster.ingestion.dataset import load_stored_dataset
from forecaster.ingestion.future_rows import merge_future_rows
from forecaster.ingestion.incremental import merge_new_rows
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.timestamps.grid_alignment import parse_position
from forecaster.ingestion.vintages.merging import attach_vintages
from forecaster.models.wrappers.log_transform import validate_log_transform
from forecaster.pipeline.fitting import ensure_error_paths
from forecaster.pipeline.forecast_requirements import describe_skipped_series
from forecaster.pipeline.job_result import check_forecast_size, predict_future
from forecaster.pipeline.model_loading import load_predictor
from forecaster.pipeline.predictor import Predictor
from forecaster.scoring.tables import build_forecast_table, build_totals_table
from forecaster.splitting.delivery import select_future_origins
from forecaster.workflows.run import Run


def load(run: str | os.PathLike[str], *, runs_dir: str | Path = "runs") -> Forecaster:
    """Read a finished run and rebuild its model once.

    Args:
        run: A run directory, or "latest".
        runs_dir: The directory in which `run` is resolved.
    Returns:
        A `Forecaster`, whose `predict` can be called repeatedly.
    """
    return Forecaster(Run.open(run, runs_dir))


@dataclass(frozen=True)
class Prediction:
    """The tables and notices of one forecast request."""

    panel: Panel
    table: pd.DataFrame
    """The forecast rows, with times as text, as in output files."""
    notices: list[str]
    totals: pd.DataFrame | None = None
    rolling_table: pd.DataFrame | None = None
    """For a recursive forecast from an earlier origin: rolling forecasts of the trained horizon, over the same rows."""
    scenarios: dict[str, tuple[Panel, SplitForecast]] = field(default_factory=dict)
    """The arrays behind `table`, for sums of steps. The only name is "" if there are no scenarios."""
    periods: pd.DataFrame | None = None
    """The sums by calendar period, if they were requested."""

    def select_table(self, totals: bool) -> pd.DataFrame:
        """Return the totals table if `totals` is true, and otherwise the per-step table."""
        if totals and self.totals is None:
            raise InputError("The run has no totals within this horizon. Train it with `totals`, as in `totals: [4]`.")
        return self.totals if totals and self.totals is not None else self.table

    def to_frame(self, totals: bool = False) -> pd.DataFrame:
        """Return the selected table with its column types restored, and the notices in `attrs`."""
        frame = restore_column_types(self.select_table(totals), self.panel)
        frame.attrs["notices"] = self.notices
        return frame


class Forecaster:
    """A loaded model. It is thread-safe, and forecasting modifies neither the model nor its run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._dataset = load_stored_dataset(run)
        self._predictor = load_predictor(run)
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Forecaster({self.run!r})"

    @property
    def predictor(self) -> Predictor:
        """The fitted model. Unlike `predict`, its methods are not thread-safe."""
        return self._predictor

    @property
    def schema(self) -> DataSchema:
        return self._dataset.schema

    def predict(
        self,
        data: DataLike | None = None,
        *,
        future: DataLike | None = None,
        origin: object = None,
        horizon: int | None = None,
        totals: bool = False,
        accept: bool = False,
        merge: str | None = None,
        as_of: object = None,
    ) -> pd.DataFrame:
        """Forecast past the end of the run's data, or of newer `data`, or from an earlier `origin`.

        Args:
            data: New or corrected rows, merged with the run's rows for this call only.
            future: Values of the future covariates, optionally for several scenarios.
            origin: The time to forecast from. Default: the end of each series.
            horizon: The number of steps. Steps past the trained horizon are forecast recursively.
            totals: Whether to return the sums named by the `totals` setting instead of single steps.
            merge: "upsert", "append" or "replace_range", for these rows. Default: the run's `merge` setting.
            as_of: The last time that the new rows cover. Default: their latest.
            accept: Whether to accept new rows that look like an error of the export.
        Returns:
            The forecast table, with notices in `attrs["notices"]`.
        """
        return self.compute_prediction(data, future, origin, horizon, accept, merge, as_of).to_frame(totals)

    def compute_prediction(
        self,
        data: DataLike | None,
        future: DataLike | None,
        origin: object,
        horizon: int | None,
        accept: bool = False,
        merge: str | None = None,
        as_of: object = None,
        needs_sums: bool = False,
    ) -> Prediction:
        """Forecast every scenario. The parameters are those of `predict`, and `needs_sums` asks for error paths.

        Returns:
            The per-step table, the totals and the notices.
        Raises:
            InputError: If an argument is invalid, or the forecast would exceed `MAX_FORECAST_VALUES`.
        """
        if horizon is not None and not 1 <= horizon <= MAX_STEPS:
            raise InputError(f"--horizon is {horizon}. Give 1 to {MAX_STEPS:,} steps.")
        experiment = self.run.experiment
        notices = list[str]()
        # The vintage that this forecast needs may have been published since the last call.
        panel = attach_vintages(self._dataset.panel, experiment, self._dataset.panel)
        dataset = self._dataset = replace(self._dataset, panel=panel)
        if data is not None:
            dataset = merge_new_rows(dataset, data, MergeOptions(merge, as_of, accept))
            validate_log_transform(experiment, dataset.model_panel)
            with self._lock:
                changes = detect_changes(self._predictor, dataset, panel)
            notices = dataset.notices + summarize_alerts(collect_alerts(dataset, panel, changes))
            panel = dataset.panel
        elif merge or as_of is not None:
            raise InputError("--merge and --as-of describe new rows. Give those with --data.", code="invalid_option")
        scenario_panels, future_notices = (
            ({"": panel}, []) if future is None else merge_future_rows(dataset, future, accept)
        )
        scenario_panels = {
            name: build_model_panel(scenario_panel, dataset.schema.annotations, experiment, horizon or 0)
            for name, scenario_panel in scenario_panels.items()
        }
        panel = next(iter(scenario_panels.values()))
        origins = None if origin is None else _find_origins_at(panel, experiment, str(origin))
        check_forecast_size(panel, experiment, horizon or experiment.horizon, len(scenario_panels))
        has_partial_history = data is None and not self.run.record.holds_all_rows
        if origins and has_partial_history and (origins.rows + 1 < (self._predictor.lookback or 0)).any():
            raise InputError(
                f"{self.run.path} keeps only recent rows, too few for that origin. Pass the dataset with --data."
            )
        predictions = {
            name: self._predict_scenario(name, scenario_panel, origins, horizon, needs_sums)
            for name, scenario_panel in scenario_panels.items()
        }
        first_prediction = next(iter(predictions.values()))
        notices = list(
            dict.fromkeys(
                [
                    *notices,
                    *future_notices,
                    *(notice for prediction in predictions.values() for notice in prediction.notices),
                ]
            )
        )
        if "" in predictions:
            return replace(first_prediction, notices=notices)
        table = concat_scenario_tables({name: prediction.table for name, prediction in predictions.items()})
        totals = {name: prediction.totals for name, prediction in predictions.items() if prediction.totals is not None}
        scenarios = {name: prediction.scenarios[name] for name, prediction in predictions.items()}
        totals_table = concat_scenario_tables(totals) if totals else None
        return Prediction(first_prediction.panel, table, notices, totals_table, None, scenarios)

    def _predict_scenario(
        self, scenario_name: str, panel: Panel, origins: Origins | None, horizon: int | None, needs_sums: bool
    ) -> Prediction:
        experiment = self.run.experiment
        predictor = self._predictor
        with self._lock:
            try:
                forecast_origins = origins or select_future_origins(panel, experiment)
                notices = list[str]()
                if needs_sums:
                    predictor, notices = ensure_error_paths(
                        predictor, panel, forecast_origins, self.run.record.unseen_from
                    )
                split_forecast, skipped_series = predict_future(predictor, panel, forecast_origins, horizon)
            except InputError as error:
                raise (
                    InputError(f'In the scenario "{truncate_text(scenario_name)}": {error}') if scenario_name else error
                ) from None
            step_count = split_forecast.actual.shape[1]
            rolling_table = (
                _predict_rolling(predictor, panel, origins, step_count)
                if origins and (horizon or 0) > experiment.horizon
                else None
            )
        total_lengths = [total for total in experiment.totals if total <= step_count]
        totals = (
            build_totals_table(panel, split_forecast, experiment.copy_with_changes(totals=total_lengths))
            if total_lengths
            else None
        )
        notices += [
            *describe_skipped_series(skipped_series),
            *self._collect_notices(panel, split_forecast),
            *([] if origins else check_delivery_period(panel, split_forecast.origins, experiment)),
        ]
        table = build_forecast_table(panel, split_forecast, experiment)
        return Prediction(panel, table, notices, totals, rolling_table, {scenario_name: (panel, split_forecast)})

    def _collect_notices(self, panel: Panel, split_forecast: SplitForecast) -> list[str]:
        experiment = self._predictor.experiment
        record = self.run.record
        origins = split_forecast.origins
        points = split_forecast.forecast.points
        step_count = split_forecast.actual.shape[1]
        alerts = detect_extrapolation(self._predictor.covariate_ranges, panel, split_forecast, experiment.gap)
        notices = [
            *(summarize_alerts(build_alerts_table(alerts, panel)) if alerts else []),
            *check_series_lengths(panel, self._predictor.model.max_window_length),
            *check_forecast_inputs(panel, origins, experiment),
        ]
        if not np.isnan(split_forecast.actual).all():
            notices.append(f"MAE against the actual values: {np.nanmean(np.abs(points - split_forecast.actual)):.4g}.")
            if (panel.start_positions[origins.series] + origins.rows + 1 < record.unseen_from).any():
                first_unseen_time = panel.timeline.format_position(record.unseen_from)
                notices.append(
                    f"That MAE is optimistic: the model was fitted or selected on the rows before {first_unseen_time}."
                )
        if step_count > experiment.horizon and split_forecast.step_mask is None:
            if experiment.quantiles:
                notices.append(f"Quantiles past step {experiment.horizon} are uncalibrated.")
            recent_targets = panel.get_future_targets(
                replace(origins, rows=np.maximum(origins.rows - step_count, -1)), np.arange(1, step_count + 1)
            )
            notices += (
                [FLAT_FORECAST_MESSAGE]
                if experiment.capabilities.uses_windows and is_flat_forecast(points, recent_targets)
                else []
            )
        elif record.calibrated is False:
            notices.append("The quantiles are uncalibrated, as the run had no validation rows.")
        return notices


def concat_scenario_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables` and add the scenario column. They have the same rows, and so the same categories."""
    names = pd.Categorical(
        np.repeat(list(tables), list(map(len, tables.values()))), pd.Index(list(tables), dtype="str")
    )
    return pd.concat(tables.values(), ignore_index=True).assign(**{SCENARIO_COLUMN: names})


def _predict_rolling(predictor: Predictor, panel: Panel, origins: Origins, step_count: int) -> pd.DataFrame:
    """Forecast the trained horizon repeatedly over `step_count` steps, for the plotted series (the first four)."""
    experiment = predictor.experiment
    plotted_origins = origins[:4]
    starts, stops = np.zeros((2, len(panel.ids)), int)
    starts[plotted_origins.series] = plotted_origins.rows
    stops[plotted_origins.series] = np.minimum(
        plotted_origins.rows + step_count, panel.observed_lengths[plotted_origins.series] - 1
    )
    rolling_origins = Origins.from_ranges(starts, stops, experiment.horizon)[: predictor.model.max_origins]
    return build_forecast_table(
        panel,
        SplitForecast.from_panel(panel, rolling_origins, predictor.predict(panel, rolling_origins), experiment.gap),
        experiment,
    )


def _find_origins_at(panel: Panel, experiment: Experiment, origin: str) -> Origins:
    """Parse the time `origin`, and return its row in every series that contains it."""
    rows = np.full(len(panel.ids), -1)
    for timeline, series_indices in panel.iter_timelines():
        if (position := parse_position(origin, timeline, experiment.read)) is not None:
            rows[series_indices] = position - panel.start_positions[series_indices]
    # With split.origin_at, a delivery period may be requested before the data has reached its origin.
    series = np.flatnonzero(
        (rows >= 0) & (rows < panel.observed_lengths + experiment.max_lead * bool(experiment.split.origin_at))
    )
    if not len(series):
        first_time = panel.format_time(0, 0)
        last_time = panel.format_time(0, panel.observed_lengths[0] - 1)
        raise InputError(
            f'--origin is "{origin}". Give a time from {first_time} to {last_time}, or pass other rows with --data.'
        )
    return Origins(series, rows[series])
