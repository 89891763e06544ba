"""Zero-shot forecasts from a Chronos model, through the official `chronos` package."""

import numpy as np

from forecaster.config import options
from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.forecast import Forecast, add_median_level
from forecaster.core.future_covariates import gather_future_values, get_future_covariate, get_origin_spans
from forecaster.core.panel import Origins, Panel, compute_digest
from forecaster.core.timeline import DAY
from forecaster.features.calendar import compute_calendar_features
from forecaster.features.encoding import PanelEncoder
from forecaster.features.lag_features import select_covariate_channels
from forecaster.models.base import Model, State, Task
from forecaster.models.pretrained.checkpoints import load_chronos_checkpoint
from forecaster.models.pretrained.pipeline_adapter import ModelInput, PipelineAdapter

CROSS_LEARNING_SERIES = 64
"""The series that are read together. The cost of attention across them grows with the square of this."""
MAX_WEIGHTING_COST = 1e12
"""Tokens times parameters for the weights of an ensemble: about half a minute of one core."""
MAX_CACHED_VALUES = 20_000_000
MAX_LEVEL_TO_RANGE_RATIO = 100
"""Above this ratio, float32 resolves a series' variation to less than 5 digits, so its level is subtracted."""


class Pretrained(Model):
    max_origins = 8
    checkpoint_id: str | None = None
    selected_covariates: list[str] | None
    """The covariates passed to the model, or None for all."""
    allows_bfloat16: bool
    uses_cross_learning: bool

    @property
    def options(self) -> options.Pretrained:
        assert isinstance(self.experiment.model, options.Pretrained)
        return self.experiment.model

    @property
    def lookback(self) -> int:
        return self.options.context

    def fit(self, task: Task) -> None:
        train_panel = task.subsample_series(1_000_000).train_panel
        max_covariates = self.options.covariates
        self.selected_covariates = None
        if max_covariates is not None and len(train_panel.covariates) > max_covariates:
            features = PanelEncoder.fit(train_panel, self.experiment).encode(train_panel)
            self.selected_covariates = sorted(
                {
                    features.channel_names[channel]
                    for channel in select_covariate_channels(features, 0, train_panel.observed_lengths, max_covariates)
                }
            )
        self.allows_bfloat16 = self.options.precision == "auto"
        self._load_pipeline()
        self.uses_cross_learning = resolve_cross_learning(self.options, self.adapter, task.panel)
        if not self.adapter.is_multivariate and (train_panel.covariates or self.experiment.covariates.holidays):
            self.notices.append(f"{self.options.name} reads no covariates or holidays, so it ignores them.")

    def refit(self, task: Task) -> None:
        return None

    def _load_pipeline(self) -> None:
        self.adapter, self.checkpoint_id = load_chronos_checkpoint(
            self.options.name, self.checkpoint_id, self.allows_bfloat16
        )
        self._forecast_cache: dict[str, np.ndarray] = {}

    def to_state(self) -> State:
        return {
            "identity": self.checkpoint_id,
            "used": self.selected_covariates,
            "is_halved": self.allows_bfloat16,
            "is_joint": self.uses_cross_learning,
        }

    def load_state(self, state: State) -> None:
        self.checkpoint_id = state["identity"]
        self.selected_covariates = state["used"]
        self.allows_bfloat16 = state["is_halved"]
        self.uses_cross_learning = state["is_joint"]
        self._load_pipeline()

    def limit_weighting_origins(self, panel: Panel, origins: Origins) -> Origins:
        costs = count_channels(self.experiment, self.options.covariates, self.adapter, panel) * (
            self.adapter.estimate_costs(
                np.minimum(origins.rows + 1, self.lookback), self.experiment.max_lead, self.options.augmentation
            )
        )
        groups = assign_groups(panel, origins, self.uses_cross_learning)
        return origins[sample_groups(groups, costs, MAX_WEIGHTING_COST)]

    def _expand_to_groups(self, panel: Panel, origins: Origins) -> Origins:
        """Return `origins` together with all other origins of their groups."""
        if not self.uses_cross_learning:
            return origins.union(origins[:0])
        representatives = origins[np.unique(assign_groups(panel, origins, True), return_index=True)[1]]
        series = np.minimum(
            representatives.series[:, None] // CROSS_LEARNING_SERIES * CROSS_LEARNING_SERIES
            + np.arange(CROSS_LEARNING_SERIES),
            len(panel.ids) - 1,
        )
        rows = panel.get_positions(representatives)[:, None] - panel.start_positions[series]
        is_in_range = (rows >= 0) & (rows < panel.observed_lengths[series])
        return origins.union(Origins(series[is_in_range], rows[is_in_range]))

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        all_origins = self._expand_to_groups(panel, origins)
        required_levels = list(add_median_level(self.experiment.quantiles))
        native_levels = self.adapter.levels
        levels = sorted({*required_levels, *native_levels})
        inputs = self._build_inputs(panel, all_origins, steps)
        # Only inputs of equal patch count share a batch, since padding would cost time and change the rounding.
        patch_counts = np.minimum(all_origins.rows, self.lookback - 1) // self.adapter.patch_rows
        batch_codes = assign_groups(panel, all_origins, True) if self.uses_cross_learning else patch_counts
        input_digests = [compute_digest(steps, *_list_input_arrays(model_input)) for model_input, _ in inputs]
        values = np.zeros((len(all_origins), steps, len(panel.target_names), len(levels)))
        for batch in (np.flatnonzero(batch_codes == code) for code in np.unique(batch_codes)):
            group_digest = (
                compute_digest(*(input_digests[index] for index in batch)) if self.uses_cross_learning else ""
            )
            if uncached_indices := [
                index for index in batch if group_digest + input_digests[index] not in self._forecast_cache
            ]:
                outputs = self.adapter.predict_quantiles(
                    [inputs[index][0] for index in uncached_indices],
                    steps,
                    levels,
                    is_joint=self.uses_cross_learning,
                    is_augmented=self.options.augmentation,
                    # The package's own rule for tables with dates.
                    differences_trends=panel.timeline.step_duration >= DAY,
                )
                self._forecast_cache |= {
                    group_digest + input_digests[index]: output
                    for index, output in zip(uncached_indices, outputs, strict=True)
                }
            for index in batch:
                values[index] = (
                    self._forecast_cache[group_digest + input_digests[index]].transpose(1, 0, 2)
                    + inputs[index][1][:, None]
                )
        if len(self._forecast_cache) * values[0].size > MAX_CACHED_VALUES:
            self._forecast_cache = {}
        values = values[all_origins.find_indices(origins)]
        forecast = Forecast.from_quantile_values(
            values[..., np.isin(levels, required_levels)], self.experiment.quantiles
        )
        if not self.experiment.needs_mean:
            return forecast
        return forecast.with_means(
            estimate_mean_from_quantiles(np.sort(values[..., np.isin(levels, native_levels)]), np.array(native_levels))
        )

    def _build_inputs(self, panel: Panel, origins: Origins, steps: int) -> list[tuple[ModelInput, np.ndarray]]:
        """Return, for each origin, the pipeline's input and the offset that was subtracted from its targets."""
        covariates = self.experiment.covariates
        if covariates.future or covariates.holidays:
            panel = panel.slice_rows(0, panel.lengths + steps)
        columns = {
            name: self._decode_covariate(panel, name)
            for name in (panel.covariates if self.selected_covariates is None else self.selected_covariates)
        }
        future_names = [name for name in covariates.future if name in columns]
        numeric_names = columns.keys() - panel.categories.keys()
        if covariates.holidays:
            for index, counts in enumerate(
                compute_calendar_features(panel, covariates.copy_with_changes(calendar=[])).T
            ):
                columns[name := f"(holidays){index or ''}"] = counts
                future_names.append(name)

        spans = get_origin_spans(panel.offsets, origins)
        future_values = {name: gather_future_values(np, columns[name], spans, steps)[0] for name in future_names}
        future_values |= {
            name: get_future_covariate(panel, name, origins, steps)
            for name in panel.vintage_covariates
            if name in future_values
        }

        def build_origin_input(index: int, span: np.ndarray) -> tuple[ModelInput, np.ndarray]:
            context_rows = slice(max(span[1], span[0] + 1 - self.options.context), span[0] + 1)
            target_offset = _compute_offset(panel.targets[context_rows])
            past_covariates = {name: values[context_rows] for name, values in columns.items()}
            future_covariates = {name: values[index] for name, values in future_values.items()}
            for name in numeric_names:
                offset = _compute_offset(past_covariates[name])
                past_covariates[name] = past_covariates[name] - offset
                future_covariates |= {name: future_covariates[name] - offset} if name in future_covariates else {}
            target = (panel.targets[context_rows] - target_offset).T
            return {
                "target": target,
                "past_covariates": past_covariates,
                "future_covariates": future_covariates,
            }, target_offset

        return [build_origin_input(index, span) for index, span in enumerate(spans)]

    @staticmethod
    def _decode_covariate(panel: Panel, name: str) -> np.ndarray:
        if name not in panel.categories:
            return panel.covariates[name]
        return np.asarray(
            np.array([*panel.categories[name], ""])[np.nan_to_num(panel.covariates[name], nan=-1).astype(int)]
        )

    def describe_choices(self) -> list[str]:
        return [
            f"{self.options.name} with context {min(self.options.context, self.adapter.max_context):,}",
            *(["cross-learning"] if self.uses_cross_learning else []),
            *([f"covariates {', '.join(self.selected_covariates)}"] if self.selected_covariates else []),
        ]

    def describe(self) -> str:
        return f"pretrained: {self.options.name}, zero-shot, looking back up to {self.options.context:,} steps\n"


def resolve_cross_learning(model_options: options.Pretrained, adapter: PipelineAdapter, panel: Panel) -> bool:
    """Return whether the series of `panel` are read together. By default, most of them must end at the same time."""
    end_positions = panel.get_positions(panel.last_observed_origins)
    if len(end_positions) < 2 or not adapter.is_multivariate:
        return False
    if model_options.cross_learning is not None:
        return model_options.cross_learning
    is_aligned = np.mean(end_positions == end_positions.max()) > 0.5
    return bool(is_aligned and adapter.prefers_cross_learning(panel.observed_lengths.mean()))


def count_channels(
    experiment: ResolvedExperiment, max_covariates: int | None, adapter: PipelineAdapter, panel: Panel
) -> int:
    """Return the number of targets and covariates that the model reads for one series."""
    covariate_count = len(list(panel.covariates)[:max_covariates]) + bool(experiment.covariates.holidays)
    return len(panel.target_names) + covariate_count * adapter.is_multivariate


def assign_groups(panel: Panel, origins: Origins, uses_cross_learning: bool) -> np.ndarray:
    """Return a group code per origin. With cross-learning, a group is one time in one fixed block of series."""
    if not uses_cross_learning:
        return np.arange(len(origins))
    return Origins(
        origins.series // CROSS_LEARNING_SERIES, panel.get_positions(origins) - panel.start_positions.min()
    ).codes


def sample_groups(groups: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Return a mask of a deterministic sample of at least one whole group, whose `costs` fit `budget`.

    `groups`, `costs` and the result have shape [origin].
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_costs = np.bincount(group_indices, costs)
    order = np.random.default_rng(0).permutation(len(group_costs))
    group_count = max(1, int(np.searchsorted(np.cumsum(group_costs[order]), budget, "right")))
    return np.isin(group_indices, order[:group_count])


def estimate_mean_from_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Integrate the quantile function, with exponential tails fitted to the two outermost levels on each side."""
    lower_tail_mean = values[..., 0] - (values[..., 1] - values[..., 0]) / np.log(levels[1] / levels[0])
    upper_tail_mean = values[..., -1] + (values[..., -1] - values[..., -2]) / np.log(
        (1 - levels[-2]) / (1 - levels[-1])
    )
    return np.asarray(np.trapezoid(values, levels) + levels[0] * lower_tail_mean + (1 - levels[-1]) * upper_tail_mean)


def _list_input_arrays(inputs: ModelInput) -> list[np.ndarray]:
    return [inputs["target"], *inputs["past_covariates"].values(), *inputs["future_covariates"].values()]


def _compute_offset(values: np.ndarray) -> np.ndarray:
    """Return the level of `values` if it dwarfs their range, and otherwise 0, to subtract before the cast to float32.

    The model normalizes its inputs too, but only after the cast, which loses the precision of large values. Other
    series stay as they are, because Chronos-3 treats a minimum of 0 as a floor, and the first Chronos does not center.
    """
    minimum = np.fmin.reduce(values, axis=0)
    value_range = np.fmax.reduce(values, axis=0) - minimum
    return np.where(np.abs(minimum) > MAX_LEVEL_TO_RANGE_RATIO * value_range, minimum + value_range / 2, 0)
