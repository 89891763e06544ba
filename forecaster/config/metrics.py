"""The metric registry, and the objective that selects the metrics for a point forecast."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from forecaster.errors import InputError, suggest_choice

PointStatistic = Literal["mean", "median"]


@dataclass(frozen=True)
class Metric:
    label: str
    formula: str
    """The "module:function" path of the function that computes the metric's terms from scored rows."""
    pooling: Literal["all", "target", "series"] = "all"
    """Whether the formula is applied to all rows, per target, or per series and target. The results are averaged."""
    optimum: Literal["low", "zero", "high"] | None = "low"
    optimal_point: PointStatistic | None = None
    """The point statistic that minimizes the metric, if the metric is used as an objective."""
    needs_quantiles: bool = False
    undefined_where: str = ""
    is_fraction: bool = False
    is_in_summary: bool = False
    """Whether summary tables include the metric."""


def _define_metric(label: str, formula: str, **metric_fields: Any) -> Metric:
    return Metric(label, f"forecaster.scoring.formulas:{formula}", **metric_fields)


CONSTANT_SERIES_REASON = "the series is constant before the test rows"
METRICS = {
    "mae": _define_metric("MAE", "compute_mae_terms", optimal_point="median", is_in_summary=True),
    "mse": _define_metric("MSE", "compute_mse_terms"),
    "rmse": _define_metric("RMSE", "compute_rmse_terms", optimal_point="mean", is_in_summary=True),
    "mape": _define_metric("MAPE %", "compute_mape_terms", undefined_where="the actual value is zero"),
    "smape": _define_metric("sMAPE %", "compute_smape_terms"),
    "mase": _define_metric(
        "MASE",
        "compute_mase_terms",
        pooling="series",
        optimal_point="median",
        undefined_where=CONSTANT_SERIES_REASON,
        is_in_summary=True,
    ),
    "rmsse": _define_metric("RMSSE", "compute_rmsse_terms", pooling="series", optimal_point="mean", is_in_summary=True),
    "wape": _define_metric("WAPE %", "compute_wape_terms"),
    "bias": _define_metric("Bias", "compute_bias_terms", optimum="zero"),
    "bias_pct": _define_metric("Bias %", "compute_bias_pct_terms", optimum="zero", is_in_summary=True),
    "r2": _define_metric("R²", "compute_r2_terms", pooling="target", optimum="high"),
    "sql": _define_metric(
        "SQL", "compute_scaled_quantile_loss_terms", pooling="series", needs_quantiles=True, is_in_summary=True
    ),
    "coverage": _define_metric(
        "Coverage", "compute_coverage_terms", optimum=None, needs_quantiles=True, is_fraction=True, is_in_summary=True
    ),
    "width": _define_metric("Width", "compute_width_terms", optimum=None, needs_quantiles=True),
}
RANKING_METRICS = tuple(name for name, metric in METRICS.items() if metric.optimum == "low")


def parse_ranking_metric(metric: str | None) -> str | None:
    """Return the `--metric` value in lower case. Raise `InputError` if it is set and not in `RANKING_METRICS`."""
    metric = metric and metric.lower()
    if metric and metric not in RANKING_METRICS:
        raise InputError(f'--metric cannot be "{metric}". {suggest_choice(metric, RANKING_METRICS)}')
    return metric


@dataclass(frozen=True)
class Objective:
    """The statistic that the point forecast estimates. It determines fitting, weighting and ranking."""

    point: PointStatistic

    @property
    def power(self) -> int:
        """The exponent p for which `point` minimizes the mean of |error| ** p."""
        return 2 if self.point == "mean" else 1

    @property
    def metrics(self) -> list[str]:
        """The metrics that `point` minimizes. The scaled one, which weights series and targets equally, is first."""
        names = [name for name, metric in METRICS.items() if metric.optimal_point == self.point]
        return sorted(names, key=lambda name: METRICS[name].pooling != "series")

    def select_primary_metric(self, scores: Mapping[str, Any]) -> str:
        """Return the first of `metrics` that has a value in `scores`, or else the last."""
        return next((name for name in self.metrics if scores.get(name) is not None), self.metrics[-1])
