"""A wrapper that fits any model on the logarithm of the targets."""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import Experiment
from forecaster.config.training import MEDIAN_LOSSES
from forecaster.core.forecast import Forecast
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.core.recent_statistics import RecentStatistics, get_recent_row_count
from forecaster.errors import make_setting_error, truncate_text
from forecaster.models.base import Model, ModelFactory, State, Task

MAX_LOG_ERROR = 5.0
MAX_LOG_FACTOR = 2.0
MAX_BIAS_COEFFICIENT = 5.0


def _compute_bias_factor(coefficients: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(np.minimum(coefficients * variance, MAX_LOG_FACTOR)))


def flag_recent_negatives(panel: Panel, origins: Origins, experiment: Experiment) -> np.ndarray:
    """Return a mask, shape [origin]: the value at the origin is negative, or at least two in its window are.

    A single earlier negative value, such as a product return, is tolerated.
    """
    if not (is_negative := np.asarray((panel.targets < 0).any(axis=1))).any():
        return np.zeros(len(origins), bool)
    cumulative_counts = np.append(0, np.cumsum(is_negative))
    rows = panel.get_flat_rows(origins) + 1
    window_lengths = np.minimum(origins.rows + 1, max(experiment.n_steps or 1, experiment.primary_cycle))
    return np.asarray(is_negative[rows - 1] | (cumulative_counts[rows] - cumulative_counts[rows - window_lengths] > 1))


def validate_log_transform(experiment: Experiment, panel: Panel, train_panel: Panel | None = None) -> None:
    """Check that `transform: log`, if it is set, is applicable to the data.

    Args:
        experiment: The settings.
        panel: No series may end with negative values, as defined by `flag_recent_negatives`.
        train_panel: Optional training rows, none of which may be negative.
    Raises:
        InputError: Names the target, series and time of a negative value.
    """
    if experiment.transform != "log":
        return
    series = panel.last_observed_origins.series[flag_recent_negatives(panel, panel.last_observed_origins, experiment)]
    if train_panel is not None and (rows := np.flatnonzero((train_panel.targets < 0).any(axis=1))).size:
        panel = train_panel
        series = find_series_indices(train_panel.offsets, rows)
    if len(series):
        rows, targets = np.nonzero(panel.targets[slice(*panel.offsets[series[0] : series[0] + 2])] < 0)
        series_text = f' of "{truncate_text(panel.ids[series[0]])}"' if experiment.series else ""
        raise make_setting_error(
            "transform",
            f"transform is log, but {panel.target_names[targets[-1]]}{series_text} is negative at "
            f"{panel.format_time(series[0], rows[-1])}. Train without the transform.",
        )


def compute_shift_and_floor(train_panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Compute the parameters of `apply_log_transform`.

    Args:
        train_panel: The training rows.
    Returns:
        The shift and the floor, each of shape [target]. A target with zeros has shift 1 and floor 0. A positive target
        has shift 0 and a floor of half its minimum, because a later zero would have no logarithm.
    """
    minimums = np.fmin.reduce(train_panel.targets, axis=0)
    return np.where(minimums > 0, 0.0, 1.0), np.where(minimums > 0, minimums / 2, 0.0)


def apply_log_transform(panel: Panel, shift: np.ndarray, floor: np.ndarray) -> Panel:
    """Replace the targets with log(target + shift).

    Args:
        panel: The data in original units.
        shift: Added before the logarithm, shape [target].
        floor: Replaces a value for which target + shift <= 0, shape [target].
    Returns:
        A copy of `panel` with transformed targets.
    """
    return replace(panel, targets=np.log(np.where(panel.targets + shift <= 0, floor, panel.targets) + shift))


class LogTransformModel(Model):
    """Fits `inner` on log(y), or on log(1 + y) for a target with zeros.

    The back-transformed forecast approximates the median. The mean exceeds it by a factor that grows with the variance,
    so the logarithm of that bias factor is fitted as a multiple of each series' recent squared change.
    """

    bias_coefficients: np.ndarray | None = None
    """The ratio of the log bias factor to the variance estimate, shape [step]."""
    flags_negatives = True
    """False only in a run of format 1, until it is refitted."""

    def __init__(self, experiment: ResolvedExperiment, model_factory: ModelFactory) -> None:
        super().__init__(experiment, model_factory)
        self.inner = model_factory(
            experiment.copy_with_changes(transform="none", point="median", totals=[], inventory=None, hierarchy=[])
        )
        self.max_origins = self.inner.max_origins

    @property
    def lookback(self) -> int | None:
        return self.inner.lookback and max(self.inner.lookback, get_recent_row_count(self.experiment.primary_cycle))

    def fit(self, task: Task) -> None:
        self.shift, self.floor = compute_shift_and_floor(task.train_panel)
        self.inner.fit(task := replace(task, panel=self.transform_panel(task.panel)))
        if self.experiment.needs_mean and not (
            self.experiment.capabilities.is_baseline or self.experiment.has_custom_loss
        ):
            self.bias_coefficients = self._fit_bias_coefficients(task)
        self.history = self.inner.history
        self.notices = self.inner.notices

    def refit(self, task: Task) -> None:
        self.flags_negatives = True
        self.inner.refit(replace(task, panel=self.transform_panel(task.panel)))
        self.history = self.inner.history
        self.notices = self.inner.notices

    def estimate_variance(self, log_panel: Panel, origins: Origins) -> np.ndarray:
        """Estimate the variance from the smaller of the recent one-step and seasonal changes.

        Args:
            log_panel: The result of `transform_panel`.
            origins: The origins at which to estimate it.
        Returns:
            The squared change, shape [origin, 1, target].
        """
        recent = RecentStatistics.from_panel(log_panel, origins, self.experiment.primary_cycle)
        return np.asarray(np.minimum(recent.step_change[0], recent.season_change[0])[:, None] ** 2)

    def _fit_bias_coefficients(self, task: Task) -> np.ndarray:
        """Find by bisection the coefficients at which the mean ratio of actual to forecast is 1 on training origins."""
        panel = task.train_panel
        max_lead = self.experiment.max_lead
        starts = np.minimum(
            max(self.experiment.min_window_steps, self.experiment.primary_cycle + 1), panel.observed_lengths // 2
        )
        origins = Origins.from_ranges(starts, panel.observed_lengths - 1).subsample(
            max(50, min(self.max_origins, 100_000 // max_lead, 2000))
        )
        if not len(origins):
            return np.zeros(max_lead)
        errors = (
            panel.get_future_targets(origins, np.arange(max_lead) + 1)
            - self.inner.predict(panel, origins, max_lead).points
        )
        # The mean error, such as an unmodeled trend, is not variance.
        is_observed = ~np.isnan(errors)
        counts = np.maximum(is_observed.sum(axis=(0, 2), keepdims=True), 1)
        if self.experiment.training.loss not in MEDIAN_LOSSES:
            errors = errors - np.nansum(errors, axis=(0, 2), keepdims=True) / counts
        ratios = np.exp(np.minimum(np.nan_to_num(errors), MAX_LOG_ERROR)) * is_observed
        variance = self.estimate_variance(panel, origins)
        low = np.zeros((1, max_lead, 1))
        high = np.full((1, max_lead, 1), MAX_BIAS_COEFFICIENT * max_lead)
        for _ in range(30):
            middle = (low + high) / 2
            is_too_low = (ratios / _compute_bias_factor(middle, variance)).sum(axis=(0, 2), keepdims=True) > counts * (
                1 + 1e-9
            )
            low = np.where(is_too_low, middle, low)
            high = np.where(is_too_low, high, middle)
        steps = np.arange(max_lead)
        return np.maximum(np.polyval(np.polyfit(steps, low.ravel(), min(1, max_lead - 1)), steps), 0)

    def transform_panel(self, panel: Panel) -> Panel:
        return apply_log_transform(panel, self.shift, self.floor)

    def flag_unsupported_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        """Flag the origins with recent negative values, which have no logarithm."""
        return flag_recent_negatives(panel, origins, self.experiment) & self.flags_negatives

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        def invert_transform(values: np.ndarray) -> np.ndarray:
            return np.asarray(np.exp(np.minimum(values, 230)) - self.shift.reshape(-1, *[1] * (values.ndim - 3)))

        log_forecast = self.inner.predict(log_panel := self.transform_panel(panel), origins, steps)
        if self.bias_coefficients is not None:
            coefficients = self.bias_coefficients[np.minimum(np.arange(steps), len(self.bias_coefficients) - 1), None]
            log_forecast = log_forecast.with_means(
                log_forecast.points
                + np.log(_compute_bias_factor(coefficients, self.estimate_variance(log_panel, origins)))
            )
        return log_forecast.map_arrays(invert_transform)

    def to_state(self) -> State:
        return {
            "shift": self.shift,
            "floor": self.floor,
            "lift": self.bias_coefficients,
            "heeds_signs": self.flags_negatives,
            "inner": self.inner.to_state(),
        }

    def load_state(self, state: State) -> None:
        self.shift = state["shift"]
        self.floor = state["floor"]
        self.bias_coefficients = state["lift"]
        self.flags_negatives = state["heeds_signs"]
        self.inner.load_state(state["inner"])

    def describe_choices(self) -> list[str]:
        return ["log transform", *self.inner.describe_choices()]

    def get_user_code_fingerprint(self) -> str:
        return self.inner.get_user_code_fingerprint()

    def describe(self) -> str:
        return f"On the logarithm of the targets.\n{self.inner.describe()}"
