"""Explains each metric once on a page, where it first appears."""

import re
from collections.abc import Iterable

from forecaster.config.metrics import METRICS

METRIC_DESCRIPTIONS = {
    "mae": "Mean absolute error, in the target's units.",
    "mse": "Mean squared error, in the target's units squared.",
    "rmse": "Root mean squared error, in the target's units. Large errors weigh more than in MAE.",
    "mape": "Mean of each absolute error in percent of its actual value. Values near 0 inflate it.",
    "smape": "Mean of each absolute error in percent of the average of actual and forecast, from 0 to 200.",
    "mase": "Mean absolute error, divided by that of repeating the last season in the earlier rows.",
    "rmsse": "Root mean squared error, divided by that of repeating the last season in the earlier rows.",
    "wape": "Sum of the absolute errors, in percent of the sum of the absolute actual values.",
    "bias": "Mean of forecast minus actual, in the target's units. Positive means too high.",
    "bias_pct": "Mean of forecast minus actual, in percent of the mean actual value (for one series, of its mean "
    "absolute value). Positive means too high.",
    "r2": "Share of the variance of the actual values that the forecast explains, at most 1.",
    "sql": "Scaled quantile loss: the error of all quantiles, scaled like MASE.",
    "coverage": "Share of the actual values inside the interval. It should match the interval's own percentage.",
    "width": "Mean width of the interval, in the target's units. At equal coverage, lower is better.",
}
OPTIMUM_DESCRIPTIONS = {"low": "Lower is better.", "zero": "Closer to 0 is better.", "high": "Higher is better."}
DEFINITIONS = {
    metric.label: f"{METRIC_DESCRIPTIONS.get(name, '')} {OPTIMUM_DESCRIPTIONS.get(metric.optimum or '', '')}".strip()
    for name, metric in METRICS.items()
}
TERM_PATTERN = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(DEFINITIONS, key=len, reverse=True)))})(?!\w)")


class Glossary:
    """Tracks the terms that one page has explained."""

    def __init__(self) -> None:
        self._unexplained = dict(DEFINITIONS)

    def pop_definitions(self, texts: Iterable[str]) -> list[tuple[str, str]]:
        """Return each term in `texts` with its definition, unless an earlier call returned it."""
        terms = dict.fromkeys(TERM_PATTERN.findall("\n".join(texts)))
        return [(term, self._unexplained.pop(term)) for term in terms if term in self._unexplained]
