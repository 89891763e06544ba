"""A summary with one row per series and target: its magnitude, its errors, and flags for review.

A row's key is `series_index * target_count + target_index`.
"""

from typing import Any

import numpy as np
import pandas as pd

from forecaster.core.labels import find_categorical_indices
from forecaster.core.panel import Panel
from forecaster.reporting.aggregation import compute_means_by_key
from forecaster.reporting.tables.formatting import MAX_SIGNIFICANT_DIGITS, MIN_SIGNIFICANT_DIGITS, format_number
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import compute_metric_terms

MIN_BIAS_PERCENT = 15
MIN_BIAS_Z_SCORE = 2.5
"""In standard errors."""
MIN_ERROR_RATIO = 2
MIN_MASE = 0.5
MIN_VALUES_FOR_COVERAGE = 16
MIN_RELATIVE_JUMP = 0.5
CHANGE_DIGITS = 3
"""A value is displayed with enough significant digits to show this many digits of its series' typical change."""
FLAG_COLUMNS = ["flagged_bias", "flagged_recent_bias", "flagged_error_ratio", "flagged_coverage", "flagged_jump"]
"""Columns that are NaN unless the series is flagged for that reason."""


def compute_series_keys(table: pd.DataFrame, ids: list[str], targets: list[str]) -> np.ndarray:
    return np.asarray(
        find_categorical_indices(ids, table["series"]) * len(targets)
        + find_categorical_indices(targets, table["target"])
    )


def build_series_summary(rows: ScoredRows, metric: str, key_count: int) -> pd.DataFrame:
    """Summarize `rows`, which must be in origin order within each series, in `key_count` rows.

    The column `error` is `metric`. `bias` is a percentage of the mean absolute actual value, so it is also defined
    for signed data. `digits` is the count of significant digits with which to display the series' values.
    """
    keys = rows.series.astype(np.int64) * len(rows.target_names) + rows.target
    step_count = int(rows.step.max(initial=1))
    value_counts = np.bincount(keys, minlength=key_count)

    def compute_metric(name: str) -> np.ndarray:
        terms = compute_metric_terms(rows, name)
        return terms.combine_means(*(compute_means_by_key(keys, term, key_count) for term in terms.values))

    def compute_bias(selection: np.ndarray | slice, min_percent: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean error, the bias, and whether that is at least `min_percent` and significant."""
        selected_keys = keys[selection]
        error = rows.error[selection]
        mean, mean_square, magnitude = (
            compute_means_by_key(selected_keys, values, key_count)
            for values in (error, error**2, np.abs(rows.actual[selection]))
        )
        # The errors of one forecast's steps are correlated, which reduces the effective sample size.
        standard_error = np.sqrt(
            np.maximum(mean_square - mean**2, 0)
            * np.sqrt(step_count)
            / (np.bincount(selected_keys, minlength=key_count) - 1)
        )
        bias = np.where(magnitude > 0, 100 * mean / magnitude, np.nan)
        return mean, bias, (np.abs(bias) >= min_percent) & (np.abs(mean) > MIN_BIAS_Z_SCORE * standard_error)

    is_latest = pd.Series(keys).groupby(keys, sort=False).cumcount(ascending=False).to_numpy() < max(2 * step_count, 8)
    with np.errstate(all="ignore"):
        magnitude = compute_means_by_key(keys, np.abs(rows.actual), key_count)
        mae = compute_metric("mae")
        coverage = compute_metric("coverage")
        mean_error, bias, is_biased = compute_bias(slice(None), MIN_BIAS_PERCENT)
        recent_mean_error, latest_bias, has_recent_bias = compute_bias(is_latest, 2 * MIN_BIAS_PERCENT)
        mase = pd.Series(mae / rows.scale[0].ravel())
        ratio = mase / mase[mase > 0].median()
        columns = {
            "size": magnitude,
            "error": compute_metric(metric),
            "mae": mae,
            "wape": 100 * mae / magnitude,
            "bias": bias,
            "mean_error": mean_error,
            "recent_mean_error": recent_mean_error,
            "is_signed": np.bincount(keys, rows.actual < 0, key_count) > 0,
            "digits": compute_digits(magnitude, rows.scale[0].ravel()),
        }
    nominal_coverage = rows.levels[-1] - rows.levels[0] if rows.levels else 0
    table = pd.DataFrame(columns).assign(
        coverage=coverage,
        flagged_bias=np.where(is_biased, bias, np.nan),
        flagged_recent_bias=np.where(
            has_recent_bias & (~is_biased | (np.abs(latest_bias) > 2 * np.abs(bias))), latest_bias, np.nan
        ),
        flagged_error_ratio=ratio.where((ratio >= MIN_ERROR_RATIO) & (mase > MIN_MASE)),
        flagged_coverage=np.where(
            (coverage < nominal_coverage / 2) & (value_counts >= MIN_VALUES_FOR_COVERAGE), coverage, np.nan
        ),
        flagged_jump=np.nan,
    )
    return table.replace([np.inf, -np.inf], np.nan)


def add_forecast_columns(table: pd.DataFrame, panel: Panel, forecast: pd.DataFrame, scale: np.ndarray) -> pd.DataFrame:
    """Add the forecast's mean (`forecast_mean`) and the mean of equally many latest values (`recent_mean`).

    `size` becomes the mean absolute forecast, and `flagged_jump` flags a large difference between the two means.
    `relative_change` is their ratio minus 1, where that is meaningful.
    """
    last_rows = panel.last_observed_origins
    lags = np.arange(forecast["step"].max() if len(forecast) else 1)
    latest_values = panel.get_future_targets(last_rows, -np.minimum(lags, last_rows.rows[:, None]))
    latest_values[lags > last_rows.rows[:, None]] = np.nan
    keys = last_rows.series[:, None, None] * latest_values.shape[2] + np.arange(latest_values.shape[2])
    recent_means = compute_means_by_key(
        np.broadcast_to(keys, latest_values.shape).ravel(), latest_values.ravel(), len(table)
    )
    keys = compute_series_keys(forecast, panel.ids, panel.target_names)
    points = forecast["forecast"].to_numpy(float)
    forecast_means, magnitudes = (compute_means_by_key(keys, values, len(table)) for values in (points, np.abs(points)))
    if not len(forecast):
        magnitudes = table["size"].fillna(pd.Series(np.abs(recent_means))).to_numpy()
    typical_changes = scale[0].ravel()
    has_negative_values = np.logical_or.reduceat(panel.targets < 0, panel.offsets[:-1]).ravel()
    is_signed = table["is_signed"].to_numpy(bool) | has_negative_values
    differences = forecast_means - recent_means
    is_jump = (is_signed | (recent_means > 0)) & (
        np.abs(differences) > np.maximum(MIN_RELATIVE_JUMP * np.abs(recent_means), 3 * typical_changes)
    )
    return table.assign(
        size=magnitudes,
        forecast_mean=forecast_means,
        recent_mean=recent_means,
        is_signed=is_signed,
        typical_change=typical_changes,
        digits=compute_digits(magnitudes, typical_changes),
        relative_change=compute_relative_change(forecast_means, recent_means, typical_changes, is_signed),
        flagged_jump=np.where(is_jump, differences, np.nan),
    )


def compute_relative_change(value: Any, base: Any, noise: Any, is_signed: Any) -> np.ndarray:
    """Return `value / base - 1` elementwise.

    It is NaN where a percentage would mislead: the data has negative values, so that its 0 is arbitrary, or `base` is
    within `noise` of 0.
    """
    with np.errstate(all="ignore"):
        return np.where(is_signed | (value < 0) | (base <= np.nan_to_num(noise)), np.nan, value / base - 1)


def compute_digits(magnitudes: np.ndarray, typical_changes: np.ndarray) -> np.ndarray:
    """Return the significant digits at which values of `magnitudes` show a difference of `typical_changes`."""
    with np.errstate(all="ignore"):
        digits = np.floor(np.log10(magnitudes)) - np.floor(np.log10(typical_changes)) + CHANGE_DIGITS
    return (
        np.where(np.isfinite(digits), digits, MIN_SIGNIFICANT_DIGITS)
        .clip(MIN_SIGNIFICANT_DIGITS, MAX_SIGNIFICANT_DIGITS)
        .astype(int)
    )


def replace_flags_with_alerts(table: pd.DataFrame, keys: np.ndarray, messages: pd.Series) -> pd.DataFrame:
    """Flag exactly the rows that have an alert. `keys` and `messages` have one entry per alert, most costly first."""
    texts = pd.Series(messages.to_numpy(object), keys).groupby(level=0, sort=False).agg(" ".join)
    ranks = pd.Series(np.arange(len(texts)), texts.index)
    return table.assign(**dict.fromkeys(FLAG_COLUMNS, np.nan), alert_text=texts, alert_rank=ranks)


def select_flagged_series(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with any flag, by descending MAE and then size; or those with an alert, most costly first."""
    if "alert_rank" in table:
        return table.dropna(subset="alert_rank").sort_values("alert_rank")
    flagged = table[table[FLAG_COLUMNS].notna().any(axis=1)]
    return flagged.sort_values(["mae", "size"], ascending=False, kind="stable")


def describe_flags(row: Any) -> str:
    """Return one sentence per flag or alert of a summary row; an empty string if it has none."""
    if isinstance(text := getattr(row, "alert_text", None), str):
        return text

    def describe_bias(percent: float, mean_error: float) -> str:
        amount = format_number(abs(mean_error)) if row.is_signed else f"{abs(percent):,.0f}%"
        return f"{amount} too {'high' if percent > 0 else 'low'}"

    def describe_jump(difference: float) -> str:
        amount = format_number(abs(difference)) if np.isnan(row.relative_change) else f"{abs(row.relative_change):,.0%}"
        return f"The forecast is {amount} {'above' if difference > 0 else 'below'} its latest values."

    formatters = {
        "flagged_bias": lambda bias: f"Past forecasts ran {describe_bias(bias, row.mean_error)}.",
        "flagged_recent_bias": lambda bias: f"The latest forecasts ran {describe_bias(bias, row.recent_mean_error)}.",
        "flagged_error_ratio": lambda ratio: f"Its scaled error is {ratio:,.1f} times that of a typical series.",
        "flagged_coverage": lambda share: f"Its interval held only {share:.0%} of the values.",
        "flagged_jump": describe_jump,
    }
    return " ".join(formatters[name](value) for name in FLAG_COLUMNS if not np.isnan(value := getattr(row, name)))
