"""A fitted model with its post-processing: reconciliation, bounds, calibration and totals."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, starmap

import numpy as np

from forecaster.config.options import Options
from forecaster.config.registry import get_model_entry, list_nested_models
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast
from forecaster.core.imputation import MAX_SEASONS_BACK, fill_long_exclusions
from forecaster.core.labels import find_name_indices
from forecaster.core.overrides import Overrides
from forecaster.core.panel import Origins, Panel
from forecaster.core.recent_statistics import get_recent_row_count
from forecaster.errors import TrainingError
from forecaster.models.base import Model, ModelFactory, State, deserialize_model, serialize_model
from forecaster.models.parallel import ParallelMap, predict_in_blocks
from forecaster.models.wrappers.cold_start import predict_with_cold_start
from forecaster.models.wrappers.log_transform import LogTransformModel
from forecaster.models.wrappers.periodic_refit import PeriodicRefitModel
from forecaster.pipeline.bounds import Bounds
from forecaster.pipeline.calibration.calibrator import Calibrator, get_residual_window
from forecaster.pipeline.calibration.format1_intervals import Format1Intervals
from forecaster.pipeline.calibration.residual_history import ResidualHistory
from forecaster.pipeline.covariate_ranges import CovariateRanges
from forecaster.pipeline.preprocessing.censoring import CensoringPreprocessor
from forecaster.pipeline.preprocessing.chain import PreprocessorChain
from forecaster.pipeline.reconciliation import RECONCILIATION_METHODS, Reconciliation, expand_origins_to_hierarchy
from forecaster.pipeline.temporal_aggregation import add_totals


def preload_model_libraries(model: Options) -> None:
    """Import the neural package ahead of training, if `model` or one of its members is a network."""
    if any(get_model_entry(nested_model).is_network for nested_model in list_nested_models(model)):
        import forecaster.neural  # noqa: F401


def build_model(experiment: ResolvedExperiment, model_factory: ModelFactory | None = None) -> Model:
    """Construct the model of an experiment, with its periodic-refit or log-transform wrapper.

    Args:
        experiment: Selects and configures the model.
        model_factory: Constructs member and wrapped models. Defaults to this function.
    Returns:
        The unfitted model.
    """
    entry = get_model_entry(experiment.model)
    model_factory = model_factory or build_model
    if experiment.renews:
        return PeriodicRefitModel(experiment, model_factory)
    # An ensemble passes its transform to its members.
    if experiment.transform == "log" and not entry.capabilities.has_members:
        return LogTransformModel(experiment, model_factory)
    if entry.is_network:
        from forecaster.neural.network import NeuralModel

        return NeuralModel(experiment, model_factory)
    model: Model = entry.load_builder()(experiment, model_factory)
    return model


@dataclass
class Predictor:
    model: Model
    bounds: Bounds
    uses_cold_start: bool
    """Whether a short series is forecast with the help of similar series."""
    reconciliation: Reconciliation | None = None
    calibrator: Calibrator | None = None
    format1_intervals: Format1Intervals | None = None
    training_starts: tuple[list[str], np.ndarray] | None = None
    """Series ids, and for each the timeline position before which `split.train` excludes its rows."""
    preprocessors: PreprocessorChain = field(default_factory=PreprocessorChain)
    covariate_ranges: CovariateRanges | None = None
    parallel_map: ParallelMap = starmap
    overrides: Overrides | None = None
    """`predict_future` applies them. A run stores them apart from this state."""

    @property
    def experiment(self) -> ResolvedExperiment:
        return self.model.experiment

    @property
    def lookback(self) -> int | None:
        """The rows needed up to an origin, with those for imputation, error scale and residuals. None means all."""
        experiment = self.experiment
        model_lookback = self.model.lookback
        residual_rows = get_residual_window(experiment) + experiment.max_lead if self.calibrator else 0
        return (
            model_lookback
            and max(
                model_lookback + MAX_SEASONS_BACK * experiment.primary_cycle,
                get_recent_row_count(experiment.primary_cycle),
            )
            + residual_rows
            + self.preprocessors.lookback
        )

    def find_first_required_rows(self, panel: Panel) -> np.ndarray:
        """Return the first row that each series' next forecast depends on; 0 if its bounds depend on earlier rows."""
        starts = np.maximum(panel.observed_lengths - (self.lookback or panel.observed_lengths), 0)
        if starts.any():
            # The limits are compared over a whole cycle, since later forecasts have other phases.
            experiment = self.experiment
            step_count = max(experiment.horizon, experiment.season, *experiment.cycles)
            origins = panel.last_observed_origins
            recent_panel = panel.slice_rows(starts, panel.lengths)
            full_limits = self.bounds.compute_limits(panel, origins, step_count)
            recent_limits = self.bounds.compute_limits(recent_panel, recent_panel.last_observed_origins, step_count)
            has_changed = (full_limits.lower != recent_limits.lower) | (full_limits.upper != recent_limits.upper)
            starts[origins.series[has_changed.any(axis=(1, 2))]] = 0
            # Later future rows may have covariate values that the present ones lack.
            recent_zeros = self.bounds.detect_structural_zeros(recent_panel)
            if zeros := self.bounds.detect_structural_zeros(panel):
                recent_counts = recent_zeros.count_covariate_groups(recent_panel) if recent_zeros else 0
                starts[zeros.count_covariate_groups(panel) > recent_counts] = 0
        return np.asarray(starts)

    @property
    def is_calibrated(self) -> bool | None:
        """Whether the quantiles were calibrated on held-out rows. None without `quantiles` and `inventory`."""
        intervals = self.calibrator or self.format1_intervals
        return intervals.held_out if intervals else None

    def predict(self, panel: Panel, origins: Origins, horizon: int | None = None) -> Forecast:
        """Forecast the steps after the gap, with all post-processing.

        Args:
            panel: The history and covariates.
            origins: The (series, row) pairs to forecast from.
            horizon: The number of steps. Defaults to the experiment's horizon.
        Returns:
            Points of shape [origin, step, target], with quantiles and totals if the experiment has them.
        Raises:
            TrainingError: If the model's forecasts are not finite.
        """
        experiment = self.experiment
        horizon = horizon or experiment.horizon
        if not len(origins):
            return self._make_empty_forecast(horizon)
        residual_origins = self.calibrator.select_residual_origins(panel, origins) if self.calibrator else origins[:0]
        all_origins = origins.union(residual_origins)
        # Intervals are smoothed over all trained steps, so predict all of them even for a shorter `horizon`.
        step_count = max(horizon, experiment.horizon if self.calibrator or experiment.totals else 1)
        constrained_forecast = self.predict_constrained(panel, all_origins, step_count)
        residual_history = (
            self.calibrator.compute_residual_history(
                constrained_forecast[all_origins.find_indices(residual_origins)],
                self.build_calibration_panel(panel),
                residual_origins,
            )
            if self.calibrator
            else None
        )
        forecast = self.finalize_forecast(
            constrained_forecast[all_origins.find_indices(origins)], panel, origins, residual_history
        )
        return replace(forecast.slice_steps(0, horizon), totals=forecast.totals)

    def _make_empty_forecast(self, horizon: int) -> Forecast:
        experiment = self.experiment

        def make_empty(step_count: int) -> Forecast:
            points = np.zeros((0, step_count, len(experiment.target)))
            return Forecast(
                points, np.zeros((*points.shape, len(experiment.quantiles))) if experiment.quantiles else None
            )

        return replace(make_empty(horizon), totals=make_empty(len(experiment.totals)) if experiment.totals else None)

    def predict_raw(self, panel: Panel, origins: Origins, step_count: int) -> Forecast:
        """Forecast `step_count` steps after each origin, gap included, without post-processing."""
        if self.training_starts:
            series_indices = find_name_indices(panel.ids, self.training_starts[0])
            skipped_rows = np.where(
                series_indices < 0, 0, np.maximum(self.training_starts[1][series_indices] - panel.start_positions, 0)
            )
            np.minimum.at(skipped_rows, origins.series, np.maximum(origins.rows, 0))
            panel = panel.slice_rows(skipped_rows, panel.lengths)
            origins = Origins(origins.series, origins.rows - skipped_rows[origins.series])
        predict = partial(predict_in_blocks, self.model.predict, parallel_map=self.parallel_map)
        if self.uses_cold_start:
            predict = partial(predict_with_cold_start, predict, self.experiment)
        adjustment = self.preprocessors.apply(panel)
        input_panel = fill_long_exclusions(adjustment.panel, self.experiment.primary_cycle)
        return adjustment.restore(predict(input_panel, origins, step_count), origins)

    def predict_constrained(self, panel: Panel, origins: Origins, horizon: int) -> Forecast:
        """Return bounded and reconciled points. Any quantiles are still the model's uncalibrated ones."""
        all_origins = expand_origins_to_hierarchy(panel, origins) if self.reconciliation else origins
        forecast = self.apply_constraints(
            self.predict_raw(panel, all_origins, self.experiment.gap + horizon), panel, all_origins
        )
        return forecast if all_origins is origins else forecast[all_origins.find_indices(origins)]

    def apply_constraints(self, raw_forecast: Forecast, panel: Panel, origins: Origins) -> Forecast:
        """Drop the gap steps of `raw_forecast`, then reconcile it or clip it to the bounds."""
        forecast = raw_forecast.slice_steps(self.experiment.gap)
        if not np.isfinite(forecast.points).all():
            raise TrainingError(
                "The model's forecasts are not finite. The likely cause is too high a training.learning_rate, "
                "or a recursive forecast that diverges."
            )
        limits = self.bounds.compute_limits(panel, origins, forecast.points.shape[1])
        if self.reconciliation:
            return self.reconciliation.apply(forecast, self.estimate_demand(panel), origins, limits)
        if self.format1_intervals:
            forecast = self.format1_intervals.apply(forecast, panel, origins)
        medians = None if forecast.medians is None else limits.clip(forecast.medians)
        clipped = Forecast(limits.clip(forecast.points), forecast.quantiles, medians)
        if forecast.quantiles is None:
            return clipped
        # Calibration reads the distances from the center, which a limit that the model cannot know must not change.
        is_moved = limits.is_fixed | bool(self.experiment.bound_columns)
        return replace(
            clipped, quantiles=forecast.quantiles + ((clipped.centers - forecast.centers) * is_moved)[..., None]
        )

    def estimate_demand(self, panel: Panel, is_sampled: bool = False) -> Panel:
        """Replace censored sales by the expected demand, or by a draw. Without `censored`, return `panel`."""
        censoring = self.preprocessors.preprocessors.get("censoring")
        return censoring.estimate_demand(panel, is_sampled) if isinstance(censoring, CensoringPreprocessor) else panel

    def build_calibration_panel(self, panel: Panel) -> Panel:
        """Return the values that intervals describe: demand, without the structural zeros, which have no error."""
        demand_panel = self.estimate_demand(panel, is_sampled=True)
        if zeros := self.bounds.detect_structural_zeros(panel):
            return replace(demand_panel, targets=np.where(zeros.row_mask, np.nan, demand_panel.targets))
        return demand_panel

    def fit_calibrator(
        self, constrained_forecast: Forecast, panel: Panel, origins: Origins, held_out: bool
    ) -> ResidualHistory:
        """Set `calibrator` from the errors of `constrained_forecast`, and return their residual history."""
        is_fixed = self.bounds.compute_limits(panel, origins, self.experiment.horizon).is_fixed
        self.calibrator, residual_history = Calibrator.fit(
            self.experiment, constrained_forecast, self.build_calibration_panel(panel), origins, held_out, is_fixed
        )
        return residual_history

    def finalize_forecast(
        self, constrained_forecast: Forecast, panel: Panel, origins: Origins, residual_history: ResidualHistory | None
    ) -> Forecast:
        """Add calibrated quantiles and totals, and select the mean or the median according to `experiment.point`."""
        experiment = self.experiment
        forecast = constrained_forecast
        limits = self.bounds.compute_limits(panel, origins, forecast.points.shape[1])
        if self.calibrator and residual_history:
            forecast = self.calibrator.apply(
                constrained_forecast, self.build_calibration_panel(panel), origins, residual_history, limits
            )
        # Means are not clipped again, because those of a hierarchy must stay coherent. Only their quantiles are.
        points = forecast.points if experiment.point == "mean" else limits.clip(forecast.centers)
        quantiles = None if forecast.quantiles is None else limits.clip(forecast.quantiles)
        mean_offsets = None if experiment.point == "mean" else forecast.means - points
        return add_totals(Forecast(points, quantiles, None, forecast.totals, mean_offsets, forecast.errors), experiment)

    def set_training_starts(self, panel: Panel, rows: np.ndarray) -> None:
        """Exclude the rows before `rows`, shape [series], from the inputs of later forecasts."""
        self.training_starts = (
            (list(compress(panel.ids, rows > 0)), (panel.start_positions + rows)[rows > 0])
            if (rows > 0).any()
            else None
        )

    def describe_choices(self, panel: Panel) -> list[str]:
        """Return one line of text for each automatic choice."""
        lines = [*self.preprocessors.describe_choices(panel), *self.model.describe_choices()]
        lines += self.bounds.describe_choices(panel)
        if self.reconciliation:
            lines.append(f"the hierarchy's means come from {RECONCILIATION_METHODS[self.reconciliation.method]}")
        if self.is_calibrated is not None:
            state = "calibrated on the" if self.is_calibrated else "uncalibrated: there are no"
            lines.append(f"quantiles are {state} validation rows")
        return lines

    def to_state(self) -> State:
        components = {
            "reconciliation": self.reconciliation,
            "calibration": self.calibrator,
            "stretches": self.format1_intervals,
            "covariate_ranges": self.covariate_ranges,
        }
        component_states = {name: component and component.to_state() for name, component in components.items()}
        return {
            "model": serialize_model(self.model),
            "bounds": self.bounds.to_state(),
            "borrows": self.uses_cold_start,
            "starts": self.training_starts,
            "preprocessors": self.preprocessors.to_state(),
            **component_states,
        }

    @classmethod
    def from_state(cls, state: State, model_factory: ModelFactory = build_model) -> Predictor:
        model = deserialize_model(state["model"], model_factory)
        experiment = model.experiment
        return cls(
            model,
            Bounds.from_state(experiment, state["bounds"]),
            state["borrows"],
            state["reconciliation"] and Reconciliation.from_state(experiment, state["reconciliation"]),
            state["calibration"] and Calibrator.from_state(experiment, state["calibration"]),
            state["stretches"] and Format1Intervals.from_state(state["stretches"]),
            state["starts"] and (state["starts"][0], state["starts"][1]),
            PreprocessorChain.from_state(experiment, state["preprocessors"]),
            state["covariate_ranges"] and CovariateRanges.from_state(state["covariate_ranges"]),
        )
