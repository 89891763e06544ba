"""Model capabilities. Code branches on these, never on a model's name."""

from dataclasses import dataclass

from forecaster.config.metrics import PointStatistic

COVARIATE_KINDS = frozenset({"past", "future", "static", "calendar", "holidays"})


@dataclass(frozen=True)
class Capabilities:
    covariates: frozenset[str] = frozenset()
    uses_windows: bool = False
    """Whether the model reads input windows of `n_steps` rows."""
    has_native_quantiles: bool = False
    """Whether the model can forecast quantiles. Otherwise they are estimated from its past errors."""
    points: frozenset[PointStatistic] = frozenset()
    """The point statistics that the model can be fitted for. Empty if its definition fixes the statistic."""
    refits_on_validation: bool = False
    """Whether the model is also fitted on the validation rows, after they have been used for selection."""
    adjusts_targets: bool = False
    """Whether recurring effects and one-off changes are divided out of the targets that the model sees."""
    is_fast_to_refit: bool = False
    """Whether refitting between origins is useful and takes negligible time."""
    has_members: bool = False
    is_baseline: bool = False
    """Whether the model is one of the deliberately naive reference models."""
    extras: frozenset[str] = frozenset()
    """The optional extras of the package that the model requires."""

    def __or__(self, other: Capabilities) -> Capabilities:
        return Capabilities(**{name: value | getattr(other, name) for name, value in vars(self).items()})


BASELINE_CAPABILITIES = Capabilities(is_baseline=True)
FAST_REFIT_CAPABILITIES = Capabilities(is_fast_to_refit=True)
MEAN_AND_MEDIAN: frozenset[PointStatistic] = frozenset({"mean", "median"})
DIRECT_MULTISTEP_CAPABILITIES = Capabilities(COVARIATE_KINDS, points=MEAN_AND_MEDIAN)
WINDOW_REGRESSION_CAPABILITIES = DIRECT_MULTISTEP_CAPABILITIES | Capabilities(uses_windows=True)
NETWORK_CAPABILITIES = WINDOW_REGRESSION_CAPABILITIES | Capabilities(has_native_quantiles=True)
