"""`auto` with `pretrained`: an ensemble of the default `auto` model and a pretrained model on a compute budget."""

from dataclasses import replace

import numpy as np

from forecaster.config import options
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel
from forecaster.errors import format_count
from forecaster.models.base import State, Task
from forecaster.models.ensembles.ensemble import Ensemble, ErrorFunction
from forecaster.models.ensembles.member_weights import LossFunction, MemberWeights
from forecaster.models.pretrained.budget import OriginSchedule, plan_budget
from forecaster.models.pretrained.checkpoints import load_chronos_checkpoint
from forecaster.models.pretrained.chronos import assign_groups, sample_groups

MIN_PRETRAINED_WEIGHT = 0.02
"""Below this weight, the pretrained model changes no forecast enough to be worth loading."""
CANDIDATE_WEIGHTS = np.linspace(0, 1, 51)
# The budget is a multiple of the time of `auto`. These constants model a lower bound of that time on a reference
# machine, 2 cores without bfloat16, from the size of the data. No clock is read.
AUTO_BASE_SECONDS = 2.0
AUTO_SECONDS_PER_ROOT_VALUE = 0.014
"""Times the square root of the number of target values, since large panels are subsampled."""
AUTO_SECONDS_PER_COVARIATE = 0.25
MAX_COUNTED_COVARIATES = 10
MAX_TREE_ROWS = 100_000
"""The time for a covariate is that of the trees on this many rows, and less on fewer."""
IMPORT_SECONDS = 6.0
"""The time to import PyTorch and load the model."""
MIN_INFERENCE_SECONDS = 1.0
"""What the model gets even if the import alone exceeds the budget."""
COST_PER_SECOND = 55e9
"""Tokens times parameters."""


class PretrainedBlend(Ensemble):
    """Weights `auto` and the pretrained model by their validation errors. Off the schedule, `auto` forecasts alone."""

    schedule: OriginSchedule | None = None
    """None in a run of format 1 or 2, where the pretrained model forecasts from every origin."""
    width_factor = 1.0
    """Scales the blend's quantiles, so that their width relative to its errors equals that of `auto` alone.

    One calibration then serves the origins on the schedule and off it.
    """

    @property
    def max_calibration_origins(self) -> int:
        return self.members[0].max_calibration_origins

    def fit(self, task: Task) -> None:
        """Fit `auto`, then the pretrained model with the settings that the budget allows, and then their weights."""
        auto_experiment, experiment = self.experiment.members
        assert isinstance(experiment.model, options.Pretrained)
        # Load first, so that a failed download costs no training.
        adapter, _ = load_chronos_checkpoint(experiment.model.name, None, experiment.model.precision == "auto")
        self.member_names = ["1-auto", "2-pretrained"]
        auto = self.model_factory(auto_experiment)
        auto.fit(task.with_scope(self.member_names[0]))
        plan = plan_budget(experiment, adapter, task, self._compute_budget(task.panel))
        pretrained = self.model_factory(experiment.copy_with_changes(model=plan.model_options))
        pretrained.fit(task.with_scope(self.member_names[1]))
        self.members = [auto, pretrained]
        self.schedule = plan.schedule
        self.weights = MemberWeights.from_vector(self.get_prior_weights())

        origins = self.get_validation_origins(task)
        origins = origins[plan.schedule.is_covered[origins.series]]
        groups = assign_groups(task.panel, origins, bool(plan.model_options.cross_learning))
        self._weight_and_select_members(
            task, origins[sample_groups(groups, np.ones(len(origins)), plan.weighting_origin_count)]
        )
        self._fit_width_factor(task)
        self._collect_member_metadata()
        self.notices += self._describe_schedule()

    def refit(self, task: Task) -> None:
        notices = self.notices
        super().refit(task)
        self.notices = list(dict.fromkeys([*notices, *self.notices]))

    def _compute_budget(self, panel: Panel) -> float:
        assert isinstance(self.experiment.model, options.Auto)
        tree_row_share = min(panel.targets.size * self.experiment.horizon / MAX_TREE_ROWS, 1)
        auto_seconds = (
            AUTO_BASE_SECONDS
            + AUTO_SECONDS_PER_ROOT_VALUE * np.sqrt(panel.targets.size)
            + AUTO_SECONDS_PER_COVARIATE * min(len(panel.covariates), MAX_COUNTED_COVARIATES) * tree_row_share
        )
        inference_seconds = (self.experiment.model.pretrained_budget - 1) * auto_seconds - IMPORT_SECONDS
        return float(max(inference_seconds, MIN_INFERENCE_SECONDS) * COST_PER_SECOND)

    def _fit_validation_weights(
        self, forecasts: list[Forecast], median_errors: np.ndarray, compute_errors: ErrorFunction, origins: Origins
    ) -> MemberWeights:
        """Cap the pretrained model's weight at the one with the least validation loss.

        An ensemble's weights hedge toward equal shares, and so toward a weaker model, which would lose to `auto` alone.
        """
        weights = super()._fit_validation_weights(forecasts, median_errors, compute_errors, origins)
        if len(forecasts) == 1:
            return weights
        median_weights = point_weights = _cap_weights(weights.medians, median_errors, np.abs)
        if self.experiment.needs_mean:
            point_errors = compute_errors([forecast.points for forecast in forecasts])
            point_weights = _cap_weights(weights.points, point_errors, np.square)
        return MemberWeights(point_weights, median_weights, weights.quantiles)

    def _fit_width_factor(self, task: Task) -> None:
        if not self._validation_cache or len(self.members) == 1:
            return
        origins, forecast = self._validation_cache
        auto_width = self._compute_relative_width(task, origins, self.members[0].predict_validation(task, origins))
        blend_width = self._compute_relative_width(task, origins, forecast)
        self.width_factor = auto_width / blend_width if auto_width and blend_width else 1.0
        self._validation_cache = (origins, self._scale_quantiles(forecast, np.full(len(origins), self.width_factor)))

    def select_members(self, losses: np.ndarray) -> np.ndarray:
        """Always keep `auto`, which forecasts the origins off the schedule."""
        is_kept = np.max([self.weights.points, self.weights.medians], axis=(0, 2)) >= MIN_PRETRAINED_WEIGHT
        is_kept[0] = True
        return np.asarray(is_kept)

    def _compute_relative_width(self, task: Task, origins: Origins, forecast: Forecast) -> float:
        """Return the mean distance from the median to a quantile over the mean absolute error, or 0 if undefined."""
        if forecast.quantiles is None:
            return 0.0
        compute_errors = self.build_error_function(task.panel, origins)
        median_errors = compute_errors([forecast.centers])
        width = np.abs(compute_errors([forecast.quantiles]) - median_errors[..., None]).mean()
        return float(width / mean_error) if (mean_error := np.abs(median_errors).mean()) else 0.0

    @staticmethod
    def _scale_quantiles(forecast: Forecast, factors: np.ndarray) -> Forecast:
        """Multiply the distances from the median to the quantiles by `factors`, shape [origin]."""
        if forecast.quantiles is None or (factors == 1).all():
            return forecast
        centers = forecast.centers[..., None]
        return replace(forecast, quantiles=centers + (forecast.quantiles - centers) * factors[:, None, None, None])

    def predict_uncached_validation(self, task: Task, origins: Origins) -> Forecast:
        forecast = self.members[0].predict_validation(task, origins)
        return self._blend_forecasts(forecast, np.zeros(len(origins), bool), task.panel, origins)

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        if self.schedule is None:
            return super().predict(panel, origins, steps)
        forecast = self.members[0].predict(panel, origins, steps)
        return self._blend_forecasts(forecast, self.schedule.flag_origins(panel, origins), panel, origins)

    def _blend_forecasts(
        self, auto_forecast: Forecast, is_scheduled: np.ndarray, panel: Panel, origins: Origins
    ) -> Forecast:
        """Blend in the pretrained model where `is_scheduled`. Elsewhere `auto_forecast` stands in for it."""
        if len(self.members) == 1:
            return auto_forecast
        parts = [auto_forecast[~is_scheduled]] if not is_scheduled.all() else []
        if is_scheduled.any():
            parts.append(self.members[1].predict(panel, origins[is_scheduled], auto_forecast.points.shape[1]))
        # Explicit medians survive the concatenation with a part that has its own.
        has_medians = any(part.medians is not None for part in parts)
        parts = [part.with_means(part.points) if has_medians else part for part in parts]
        forecast = self._combine_member_forecasts(
            [auto_forecast, Forecast.from_groups(parts, is_scheduled)], panel, origins
        )
        if auto_forecast.quantiles is None:
            return replace(forecast, quantiles=None)
        return self._scale_quantiles(forecast, np.where(is_scheduled, self.width_factor, 1))

    def _describe_schedule(self) -> list[str]:
        """Return a notice if the budget keeps the pretrained model from a series or a test origin."""
        assert self.schedule
        covered_count = int(self.schedule.is_covered.sum())
        tested_count = int((self.schedule.test_intervals == 1).sum())
        if len(self.members) == 1 or tested_count == len(self.schedule.ids):
            return []
        return [
            f"To stay within model.pretrained_budget, the pretrained model forecasts the future of {covered_count:,} "
            f"of {format_count(len(self.schedule.ids), 'series')}, largest first, and every test origin of "
            f"{tested_count:,}. The other forecasts are those of auto alone. Raise the budget to cover more."
        ]

    def to_state(self) -> State:
        schedule = self.schedule and self.schedule.to_state()
        return super().to_state() | {"schedule": schedule, "width_factor": self.width_factor}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        # An `auto` of format 1 or 2 has neither key.
        self.schedule = OriginSchedule(**state["schedule"]) if state.get("schedule") else None
        self.width_factor = state.get("width_factor", 1.0)


def _cap_weights(weights: np.ndarray, errors: np.ndarray, loss_function: LossFunction) -> np.ndarray:
    """Limit the second row of `weights`, shape [2, 2], by `errors`, shape [2, origin, step, target]."""
    losses = [loss_function(errors[0] + weight * (errors[1] - errors[0])).mean() for weight in CANDIDATE_WEIGHTS]
    capped_weights = np.minimum(weights[1], CANDIDATE_WEIGHTS[np.argmin(losses)])
    return np.stack([1 - capped_weights, capped_weights])
