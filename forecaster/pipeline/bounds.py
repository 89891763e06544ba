"""The lower and upper bounds of forecasts."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.censoring import mask_censored_targets
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.hierarchy import build_summing_matrix, find_ancestors, get_bottom_level_mask
from forecaster.core.imputation import fill_forward
from forecaster.core.panel import Origins, Panel, find_series_indices
from forecaster.errors import format_count, format_list
from forecaster.pipeline.limits import Limits
from forecaster.pipeline.panel_cache import PanelCache
from forecaster.pipeline.preprocessing.cumulative import get_last_totals
from forecaster.pipeline.reconciliation import expand_origins_to_hierarchy
from forecaster.pipeline.structural_zeros import StructuralZeros

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PERCENT_PATTERN = re.compile(r"%|percent|prozent|(?<![a-z])pct(?![a-z])", re.I)
MAX_RETURNS_FRACTION = 0.05
"""The largest fraction of negative values that is still attributed to product returns."""
MIN_SIGNED_SERIES_FRACTION = 0.1
"""If at least this fraction of the series goes negative, no series of that target gets a zero floor."""


@dataclass(frozen=True)
class Bounds:
    experiment: Experiment
    has_zero_floor: list[bool]
    """Per target, whether forecasts are clipped at 0 by default, until a series goes negative."""
    floor_removal_rule: Literal["history", "latest"] = "history"
    """Runs of format 1 use "latest": only the latest value of a series counts, and percentages have no ceiling."""
    has_structural_zeros: bool = False
    """Whether structural zeros are forecast as 0. False for a baseline, and for runs of formats 1 and 2."""
    _zeros_cache: PanelCache[StructuralZeros] = field(default_factory=PanelCache, compare=False, repr=False)

    def to_state(self) -> dict[str, Any]:
        return {
            "floored": self.has_zero_floor,
            "lifted_by": self.floor_removal_rule,
            "structural_zeros": self.has_structural_zeros,
        }

    @staticmethod
    def from_state(experiment: Experiment, state: dict[str, Any]) -> Bounds:
        return Bounds(experiment, state["floored"], state["lifted_by"], state["structural_zeros"])

    @staticmethod
    def fit(experiment: Experiment, train_panel: Panel) -> Bounds:
        last_origins = train_panel.last_observed_origins
        return Bounds(
            experiment,
            (_detect_signed_series(train_panel, last_origins).mean(axis=0) < MIN_SIGNED_SERIES_FRACTION).tolist(),
            # The structural zeros of a running total are those of its increments, which its preprocessor applies.
            has_structural_zeros=not experiment.is_baseline and not experiment.cumulative,
        )

    @property
    def _configured_ends(self) -> list[tuple[float | str, float | str]]:
        """The lower and upper bound of each target: a number, which may be infinite, or the name of a covariate."""
        default_lower = 0.0 if self.experiment.non_negative else -np.inf
        pairs = (pair or [None, None] for pair in self.experiment.bound_pairs)
        return [
            (default_lower if lower is None else lower, np.inf if upper is None else upper) for lower, upper in pairs
        ]

    @property
    def _has_default_floor(self) -> np.ndarray:
        is_unset = [pair is None and self.experiment.non_negative is None for pair in self.experiment.bound_pairs]
        return np.asarray(np.logical_and(self.has_zero_floor, is_unset))

    def _detect_percentage_targets(self, panel: Panel) -> list[bool]:
        return [
            pair is None
            and self.floor_removal_rule == "history"
            and bool(PERCENT_PATTERN.search(name + panel.units.get(name, "")))
            for name, pair in zip(panel.target_names, self.experiment.bound_pairs, strict=True)
        ]

    def detect_structural_zeros(self, panel: Panel) -> StructuralZeros | None:
        """Return the structural zeros of `panel`, or None if it has none. A stock-out is no evidence for them."""
        if not self.has_structural_zeros:
            return None
        experiment = self.experiment
        zeros = self._zeros_cache.get_or_compute(
            panel, lambda panel: StructuralZeros.detect(experiment, mask_censored_targets(panel, experiment.censored))
        )
        return zeros if zeros.transitions else None

    def compute_limits(self, panel: Panel, origins: Origins, step_count: int) -> Limits:
        """Return the limits of the `step_count` steps after the gap, using only the targets up to each origin."""
        experiment = self.experiment
        zeros = self.detect_structural_zeros(panel)
        if not (zeros or experiment.bound_columns or experiment.models_increments):
            return Limits(*self.compute_constant_limits(panel, origins))
        all_origins = expand_origins_to_hierarchy(panel, origins) if panel.levels else origins
        lower, upper = self._compute_step_limits(panel, all_origins, step_count)
        is_zero = np.zeros(lower.shape, bool)
        if zeros:
            is_zero = zeros.flag_future_steps(panel, all_origins, experiment.gap + step_count)[:, experiment.gap :]
        if panel.levels:
            links = _link_origins(panel, all_origins)
            # Slow sellers cannot show that their shop is closed, but their sum can.
            is_zero = is_zero | (_sum_linked_origins(links.T, is_zero) > 0) & (lower >= 0)
            has_children = (links.sum(axis=1) > 0)[:, None, None]
            is_zero = np.where(has_children, _sum_linked_origins(links, ~is_zero) == 0, is_zero)
            if experiment.bound_columns or experiment.models_increments:
                lower, upper = (np.where(has_children, _sum_linked_origins(links, end), end) for end in (lower, upper))
        nearest_to_zero = np.clip(0, lower, upper)
        limits = Limits(
            np.where(is_zero, nearest_to_zero, lower),
            np.where(is_zero, nearest_to_zero, upper),
            experiment.models_increments,
        )
        return limits if all_origins is origins else limits[all_origins.find_indices(origins)]

    def _compute_step_limits(self, panel: Panel, origins: Origins, step_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Narrow the constant limits by covariates and by the last running total, to shape [origin, step, target]."""
        gap = self.experiment.gap
        lower, upper = (np.repeat(end, step_count, axis=1) for end in self.compute_constant_limits(panel, origins))
        if self.experiment.models_increments:
            lower = np.clip(get_last_totals(panel, origins), lower, upper)
        for target, ends in enumerate(self._configured_ends):
            # The upper end comes first, so that it prevails if two covariates cross. A number prevails over both.
            for limit, end in zip((upper, lower), reversed(ends), strict=True):
                if isinstance(end, str):
                    values = get_future_covariate(panel, end, origins, gap + step_count)[:, gap:]
                    values = np.clip(values, lower[..., target], upper[..., target])
                    np.copyto(limit[..., target], values, where=~np.isnan(values))
        return lower, upper

    def compute_constant_limits(self, panel: Panel, origins: Origins) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds that all steps share, both of shape [origin, 1, target], from rows up to each origin."""
        default_lower = 0.0 if self.experiment.non_negative else -np.inf
        lower, upper = (
            np.tile([default if isinstance(end, str) else float(end) for end in ends], (len(origins), 1))
            for ends, default in zip(zip(*self._configured_ends, strict=True), (default_lower, np.inf), strict=True)
        )
        if self._has_default_floor.any():
            if self.floor_removal_rule == "latest":
                is_floor_removed = fill_forward(panel.targets, panel.offsets)[panel.get_flat_rows(origins)] < 0
            else:
                is_floor_removed = _detect_signed_series(panel, origins)
            lower[self._has_default_floor & ~is_floor_removed] = 0
        if any(is_percentage := self._detect_percentage_targets(panel)):
            upper[np.array(is_percentage) & (_count_up_to_origins(panel.targets > 100, panel, origins) == 0)] = 100
        if panel.levels:
            # The bounds of an aggregate follow from its bottom-level series. One that has not started, or has closed,
            # contributes 0.
            bottom_counts = np.append(
                build_summing_matrix(panel).sum(axis=1), np.ones(get_bottom_level_mask(panel).sum())
            )[origins.series, None]
            upper = np.where(bottom_counts > 1, np.maximum(upper * bottom_counts, 0), upper)
            lower = np.where(bottom_counts > 1, np.minimum(lower * bottom_counts, lower), lower)
        return lower[:, None], upper[:, None]

    def describe_choices(self, panel: Panel) -> list[str]:
        names = np.array(panel.target_names)
        lines = []
        for name, ends in zip(names, self._configured_ends, strict=True):
            if ends != (-np.inf, np.inf):
                subject = f"forecasts of {name}" if isinstance(self.experiment.bounds, dict) else "forecasts"
                lower, upper = (end if isinstance(end, str) else f"{end:g}" for end in ends)
                lines.append(f"{subject} stay from {lower} to {upper}, as asked")
        if self._has_default_floor.any():
            floored_names = format_list(names[self._has_default_floor].tolist())
            lines.append(
                f"forecasts of {floored_names} are never negative, until a series is (non_negative: false allows it)"
            )
        if any(is_percentage := self._detect_percentage_targets(panel)):
            lines.append(
                f"forecasts of {format_list(names[is_percentage].tolist())} stay within 100%, until a series passes it"
            )
        if zeros := self.detect_structural_zeros(panel):
            series_count = len(np.unique(find_series_indices(panel.offsets, np.nonzero(zeros.row_mask)[0])))
            causes = dict.fromkeys(grouping.description for grouping, _ in zeros.transitions)
            lines.append(
                f"forecasts are 0 where {' or '.join(causes)} has always meant 0, "
                f"as found in {format_count(series_count, 'series')}"
            )
        return list(dict.fromkeys(lines))


def _link_origins(panel: Panel, origins: Origins) -> csr_array:
    """Return a matrix, shape [origin, origin], that is 1 for an aggregate and a simultaneous origin of its series."""
    from scipy.sparse import csr_array

    bottom_indices = np.flatnonzero(get_bottom_level_mask(panel)[origins.series] & panel.is_active_at(origins))
    indices, ancestors = find_ancestors(panel, origins[bottom_indices])
    parents = origins.find_indices(ancestors)
    pairs = parents[parents >= 0], bottom_indices[indices][parents >= 0]
    return csr_array((np.ones(len(pairs[0])), pairs), (len(origins), len(origins)))


def _sum_linked_origins(links: csr_array, values: np.ndarray) -> np.ndarray:
    return np.asarray(links @ values.reshape(len(values), values.shape[1] * values.shape[2])).reshape(values.shape)


def _count_up_to_origins(mask: np.ndarray, panel: Panel, origins: Origins) -> np.ndarray:
    """Count the true rows of `mask` in each origin's series, up to that origin. Returns shape [origin, target]."""
    counts = np.zeros((len(mask) + 1, mask.shape[1]), np.int32)
    np.cumsum(mask, axis=0, out=counts[1:])
    return np.asarray(counts[panel.get_flat_rows(origins) + 1] - counts[panel.offsets[origins.series]])


def _detect_signed_series(panel: Panel, origins: Origins) -> np.ndarray:
    """Return whether each series is signed as of each origin, shape [origin, target].

    Product returns are rare and isolated. A price or temperature stays negative, or is negative often.
    """
    if not (is_negative := panel.targets < 0).any():
        return np.zeros((len(origins), is_negative.shape[1]), bool)
    is_repeated = is_negative & np.roll(is_negative, 1, axis=0)
    is_repeated[panel.offsets[:-1][panel.lengths > 0]] = False
    is_fractional_negative = is_negative & (panel.targets % 1 != 0)
    is_persistent = is_repeated & (is_fractional_negative | np.roll(is_repeated, 1, axis=0))
    negative_counts, observed_counts = (
        _count_up_to_origins(mask, panel, origins) for mask in (is_negative, ~np.isnan(panel.targets))
    )
    is_frequent = negative_counts > np.minimum(
        np.maximum(MAX_RETURNS_FRACTION * observed_counts, 3), observed_counts / 3
    )
    return np.asarray(
        is_frequent
        | (_count_up_to_origins(is_persistent, panel, origins) > 0)
        | is_fractional_negative[panel.get_flat_rows(origins)]
    )
