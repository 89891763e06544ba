"""Fits curves of future covariates that all but determine the targets, as wind does a turbine's power.

A network sees a window without its level, and must reconstruct that level from the window's covariates. It fails after
an unusual window, such as a calm. Once the curves are subtracted, it forecasts only the small remainder.
"""

from dataclasses import replace

import numpy as np

from forecaster.config.resolved import ResolvedExperiment
from forecaster.core.panel import Origins
from forecaster.features.encoded_panel import EncodedPanel
from forecaster.models.regression.covariate_effects import ALPHAS, CovariateBasis, PooledEffects, fit_effects

MAX_REMAINING_SHARE = 0.2
"""Of the variance of the targets' changes over a window. Weaker effects are left to the network, which also learns
their interactions."""
MAX_SAMPLE_ROWS = 50_000
MIN_ROWS_PER_TERM = 20
"""With fewer, the curves could explain noise."""


def fit_dominant_effects(
    features: EncodedPanel, stops: np.ndarray, experiment: ResolvedExperiment
) -> PooledEffects | None:
    """Fit a linear spline of each future channel on the rows before `stops`, shape [series].

    Returns:
        The effects; None unless they leave at most `MAX_REMAINING_SHARE` of every target.
    """
    lag = experiment.n_steps
    sample = Origins.from_ranges(np.full_like(stops, lag), stops).subsample(MAX_SAMPLE_ROWS)
    if len(rows := features.offsets[sample.series] + sample.rows) < MIN_ROWS_PER_TERM:
        return None
    basis = CovariateBasis.build_nonlinear(features, experiment, rows)
    basis = replace(CovariateBasis.build_linear(), knots=basis.knots)
    (effects,) = fit_effects(features, stops, basis, 2 * lag, ALPHAS[:1], is_robust=False)
    changes = features.labels[rows] - features.labels[rows - lag]
    remainders = (
        changes - effects.compute_as_of(features, rows, rows) + effects.compute_as_of(features, rows - lag, rows)
    )
    is_dominant = np.nansum(remainders**2, axis=0) < MAX_REMAINING_SHARE * np.nansum(changes**2, axis=0)
    return effects if is_dominant.all() and len(rows) >= MIN_ROWS_PER_TERM * len(effects.weights) else None
