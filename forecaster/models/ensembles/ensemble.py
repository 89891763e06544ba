"""An ensemble that forecasts the weighted mean of its members' forecasts."""

from collections.abc import Callable, Iterable
from itertools import compress, starmap
from typing import Any

import numpy as np

from forecaster.config.registry import Member, Members, get_model_entry
from forecaster.config.resolved import ResolvedExperiment
from forecaster.config.schema import MAX_SEED, Experiment
from forecaster.core.forecast import Forecast, expand_level_axis
from forecaster.core.panel import Origins, Panel
from forecaster.core.scaling import compute_series_error_scale
from forecaster.models.base import Model, ModelFactory, ModelPlan, State, Task, deserialize_model, serialize_model
from forecaster.models.ensembles.member_weights import (
    MemberWeights,
    combine_forecasts,
    compute_late_shares,
    fit_mean_weights,
    fit_median_weights,
    fit_quantile_weights,
)
from forecaster.models.parallel import ParallelMap, map_in_threads

ErrorFunction = Callable[[list[np.ndarray]], np.ndarray]
"""Maps the members' forecasts to errors, shape [member, origin, step, target], scaled as in MASE."""
MAX_WEIGHTING_ROWS = 3_000_000
"""On a larger panel, weights are fitted on a sample of series, and only the selected members are refitted on all."""
MIN_VALUES_FOR_THREADS = 2000


def plan_members(experiment: Experiment, task: Task) -> ModelPlan:
    """List the members of an explicit ensemble, with `seeds` copies of each network."""
    options = experiment.model
    assert isinstance(options, Members)
    copy_counts = [options.seeds if get_model_entry(member.model).is_network else 1 for member in options.members]
    members = (
        member for member, copy_count in zip(options.members, copy_counts, strict=True) for _ in range(copy_count)
    )
    return ModelPlan(experiment, build_member_experiments(experiment, members))


def build_member_experiments(experiment: Experiment, members: Iterable[Member]) -> list[Experiment]:
    """Build one experiment per member. Seeds are random, so that runs with consecutive seeds share no member."""
    rng = np.random.default_rng(experiment.seed)

    def build_experiment(member: Member) -> Experiment:
        training = experiment.training.copy_with_changes(
            **member.training.get_non_null_settings() if member.training else {}
        )
        return experiment.copy_with_changes(
            **member.get_non_null_settings() | {"training": training, "seed": int(rng.integers(MAX_SEED))}
        )

    return list(map(build_experiment, members))


class Ensemble(Model):
    members: list[Model]
    member_names: list[str]
    weights: MemberWeights
    is_subsampled = False
    _validation_cache: tuple[Origins, Forecast] | None = None

    @property
    def lookback(self) -> int | None:
        lookbacks = [member.lookback for member in self.members]
        return None if None in lookbacks else max(filter(None, lookbacks))

    @property
    def max_window_length(self) -> int:
        return max(member.max_window_length for member in self.members)

    def fit(self, task: Task) -> None:
        full_task = task.extend_validation(self.experiment.extra_validation)
        task = task.subsample_series(MAX_WEIGHTING_ROWS)
        origins = self.get_validation_origins(task)
        task = task.extend_validation(self.experiment.extra_validation)
        self._fit_members(task)
        self.weights = MemberWeights.from_vector(self.get_prior_weights())
        self.is_subsampled = task.panel is not full_task.panel
        self._weight_and_select_members(task, origins)
        self._collect_member_metadata()
        if self.is_subsampled:
            self._validation_cache = None
            self.refit(full_task.with_scope("all"))

    def _fit_members(self, task: Task) -> None:
        experiments = {
            f"{number}-{member.model.type}": member for number, member in enumerate(self.experiment.members, 1)
        }
        # Import before any thread starts. A network's import is deferred, so that the other members fit meanwhile.
        for experiment in experiments.values():
            if not _needs_main_thread(experiment):
                get_model_entry(experiment.model).load_builder()
        arguments = [
            (self.model_factory, experiment, task.with_scope(name)) for name, experiment in experiments.items()
        ]
        self.members = _map_members(_fit_member, arguments, experiments.values(), task.hooks.parallel_map)
        self.member_names = list(experiments)

    def predict_member_validation(self, task: Task, origins: Origins) -> list[Forecast]:
        """Return each member's forecast from the validation `origins`."""
        arguments = [(member, task, origins) for member in self.members]
        return _map_members(
            _predict_member_validation,
            arguments,
            (member.experiment for member in self.members),
            task.hooks.parallel_map,
        )

    def _weight_and_select_members(self, task: Task, origins: Origins) -> None:
        for member in self.members:
            origins = member.limit_weighting_origins(task.panel, origins)
        if not len(origins):
            self._filter_members(self.select_members(np.zeros(len(self.members))), [])
            return
        forecasts = self.predict_member_validation(task, origins)
        is_finite = np.array([np.isfinite(forecast.points).all() for forecast in forecasts])
        if is_finite.any():
            forecasts = self._filter_members(is_finite, forecasts)
        compute_errors = self.build_error_function(task.panel, origins)
        median_errors = compute_errors([forecast.centers for forecast in forecasts])
        if getattr(self.experiment.model, "weights", None) != "equal":
            validation_weights = self._fit_validation_weights(forecasts, median_errors, compute_errors, origins)
            self.weights = MemberWeights(*map(self.shrink_weights, validation_weights, self.weights, strict=True))
        forecasts = self._filter_members(self.select_members(np.abs(median_errors).mean(axis=(1, 2, 3))), forecasts)
        self._validation_cache = (origins, self._combine_member_forecasts(forecasts, task.panel, origins))

    def _filter_members(self, keep_mask: np.ndarray, forecasts: list[Forecast]) -> list[Forecast]:
        self.members = list(compress(self.members, keep_mask))
        self.member_names = list(compress(self.member_names, keep_mask))
        self.weights = self.weights.select_members(keep_mask)
        return list(compress(forecasts, keep_mask))

    def get_prior_weights(self) -> np.ndarray:
        """Return the unnormalized weights before validation, shape [member]."""
        return np.ones(len(self.members))

    def shrink_weights(self, validation_weights: np.ndarray, prior_weights: np.ndarray) -> np.ndarray:
        """Return the final weights, shape [member, 2]. By default there is no shrinkage toward `prior_weights`."""
        return validation_weights

    def _fit_validation_weights(
        self, forecasts: list[Forecast], median_errors: np.ndarray, compute_errors: ErrorFunction, origins: Origins
    ) -> MemberWeights:
        experiment = self.experiment
        prior_weights = self.get_prior_weights()
        point_weights = median_weights = fit_median_weights(median_errors, prior_weights)
        if experiment.needs_mean:
            point_weights = fit_mean_weights(
                compute_errors([forecast.points for forecast in forecasts]), prior_weights, origins.series
            )
            median_weights = median_weights if experiment.quantiles or experiment.point == "median" else point_weights
        quantile_weights = np.zeros_like(median_weights)
        if member_quantiles := {
            index: forecast.quantiles for index, forecast in enumerate(forecasts) if forecast.quantiles is not None
        }:
            centers = np.tensordot(median_weights.mean(axis=1), [forecast.centers for forecast in forecasts], 1)
            recentered_quantiles = [
                quantiles + (centers - forecasts[index].centers)[..., None]
                for index, quantiles in member_quantiles.items()
            ]
            quantile_weights[[*member_quantiles]] = fit_quantile_weights(
                -compute_errors(recentered_quantiles),
                prior_weights[[*member_quantiles]],
                np.array(experiment.quantiles),
            )
        return MemberWeights(point_weights, median_weights, quantile_weights)

    def select_members(self, losses: np.ndarray) -> np.ndarray:
        """Return a mask, shape [member], of the members to keep after weighting, given their validation `losses`."""
        return np.ones(len(self.members), bool)

    def refit(self, task: Task) -> None:
        arguments = [
            (member, task.with_scope(name)) for name, member in zip(self.member_names, self.members, strict=True)
        ]
        self.members = _map_members(
            _refit_member, arguments, (member.experiment for member in self.members), task.hooks.parallel_map
        )
        # Keep the history of the first fit, because it includes validation losses.
        if not self.history:
            self._collect_member_metadata()

    def _collect_member_metadata(self) -> None:
        self.max_origins = min(member.max_origins for member in self.members)
        self.notices = [notice for member in self.members for notice in member.notices]
        named_members = zip(self.member_names, self.members, strict=True)
        self.history = [
            epoch | {"member": _format_member_path(name, epoch.get("member"))}
            for name, member in named_members
            for epoch in member.history
        ]

    def build_error_function(self, panel: Panel, origins: Origins) -> ErrorFunction:
        experiment = self.experiment
        actual = panel.get_future_targets(origins, np.arange(experiment.gap, experiment.max_lead) + 1)
        scale = compute_series_error_scale(panel, experiment.season)[origins.series, None]

        def compute_errors(forecasts: list[np.ndarray]) -> np.ndarray:
            scaled_errors = [
                (forecast[:, experiment.gap :] - expand_level_axis(actual, forecast))
                / expand_level_axis(scale, forecast)
                for forecast in forecasts
            ]
            return np.nan_to_num(np.stack(scaled_errors))

        return compute_errors

    def predict_validation(self, task: Task, origins: Origins) -> Forecast:
        """Reuse the cached forecasts of the origins on which the weights were fitted, and compute the others."""
        if not self._validation_cache:
            return self.predict_uncached_validation(task, origins)
        cache_indices = self._validation_cache[0].find_indices(origins)
        forecasts = [self._validation_cache[1][cache_indices[cache_indices >= 0]]] if (cache_indices >= 0).any() else []
        forecasts += (
            [self.predict_uncached_validation(task, origins[cache_indices < 0])] if (cache_indices < 0).any() else []
        )
        return Forecast.from_groups(forecasts, cache_indices < 0)

    def predict_uncached_validation(self, task: Task, origins: Origins) -> Forecast:
        return super().predict_validation(task, origins)

    def flag_unsupported_origins(self, panel: Panel, origins: Origins) -> np.ndarray:
        return np.asarray(np.all([member.flag_unsupported_origins(panel, origins) for member in self.members], axis=0))

    def predict(self, panel: Panel, origins: Origins, steps: int) -> Forecast:
        arguments = [(member, panel, origins, steps) for member in self.members]
        if len(origins) * steps + len(panel.targets) / 20 < MIN_VALUES_FOR_THREADS:
            return self._combine_member_forecasts(list(starmap(_predict_member, arguments)), panel, origins)
        return self._combine_member_forecasts(
            _map_members(_predict_member, arguments, (member.experiment for member in self.members)), panel, origins
        )

    def _combine_member_forecasts(self, forecasts: list[Forecast], panel: Panel, origins: Origins) -> Forecast:
        experiment = self.experiment
        is_unsupported = np.array([member.flag_unsupported_origins(panel, origins) for member in self.members])
        late_shares = compute_late_shares(experiment.gap, experiment.horizon, forecasts[0].points.shape[1])
        return combine_forecasts(
            forecasts, self.weights, late_shares, ~is_unsupported | is_unsupported.all(axis=0), experiment.quantiles
        )

    def to_state(self) -> State:
        weights = {"points": self.weights.points, "medians": self.weights.medians, "spreads": self.weights.quantiles}
        return {"members": list(map(serialize_model, self.members)), "names": self.member_names, "weights": weights}

    def load_state(self, state: State) -> None:
        self.members = [deserialize_model(member, self.model_factory) for member in state["members"]]
        self.member_names = state["names"]
        self.weights = MemberWeights(*(state["weights"][key] for key in ("points", "medians", "spreads")))
        self._collect_member_metadata()

    def describe_choices(self) -> list[str]:
        lines = []
        for name, member, point_weight, median_weight, _ in zip(
            self.member_names, self.members, *np.mean(self.weights, axis=2), strict=True
        ):
            settings = member.experiment
            member_choices = member.describe_choices()
            weight_text = f"weight {point_weight:.2f}" + (
                f" ({median_weight:.2f} in the median)" if abs(point_weight - median_weight) > 0.005 else ""
            )
            if isinstance(member, Ensemble):
                lines += [f"{name}: {weight_text}, of", *(f"  {line}" for line in member_choices)]
                continue
            details = (
                [f"n_steps {settings.n_steps}", f"{settings.scaling} scaling"]
                if settings.capabilities.uses_windows
                else []
            )
            details += [f"units {units}"] if (units := getattr(settings.model, "units", None)) else []
            lines.append(f"{name}: {', '.join([weight_text, *details, *member_choices])}")
        return lines

    def get_user_code_fingerprint(self) -> str:
        return "".join(member.get_user_code_fingerprint() for member in self.members)

    def describe(self) -> str:
        return "\n".join(
            [
                *self.describe_choices(),
                *(
                    f"\n{name}, {member.describe()}"
                    for name, member in zip(self.member_names, self.members, strict=True)
                ),
            ]
        )


def _needs_main_thread(experiment: ResolvedExperiment) -> bool:
    """Return whether the model runs on TensorFlow or PyTorch, which already use every core."""
    return (
        bool(experiment.capabilities.extras)
        or get_model_entry(experiment.model).is_network
        or any(map(_needs_main_thread, experiment.members))
    )


def _map_members[Result](
    function: Callable[..., Result],
    arguments: list[tuple[Any, ...]],
    members: Iterable[ResolvedExperiment],
    parallel_map: ParallelMap = starmap,
) -> list[Result]:
    needs_main_thread = list(map(_needs_main_thread, members))
    return (
        map_in_threads(function, arguments, needs_main_thread)
        if parallel_map is starmap
        else list(parallel_map(function, arguments))
    )


def _fit_member(model_factory: ModelFactory, experiment: ResolvedExperiment, task: Task) -> Model:
    (member := model_factory(experiment)).fit(task)
    task.hooks.on_fit_end(task.hooks.scope)
    return member


def _refit_member(member: Model, task: Task) -> Model:
    member.refit(task)
    task.hooks.on_fit_end(task.hooks.scope)
    return member


def _predict_member_validation(member: Model, task: Task, origins: Origins) -> Forecast:
    return member.predict_validation(task, origins)


def _predict_member(member: Model, panel: Panel, origins: Origins, steps: int) -> Forecast:
    return member.predict(panel, origins, steps)


def _format_member_path(name: str, nested_path: str | None) -> str:
    return f"{name.split('-')[0]}.{nested_path}" if nested_path else name
