"""Formats the explanation of a run's forecast: its stored effects and its ensemble members."""

import re

import numpy as np
import pandas as pd

from forecaster.config.registry import BUILT_IN_MODELS
from forecaster.core.panel import Panel
from forecaster.reporting.tables.formatting import TextTable, format_number
from forecaster.reporting.tables.series_summary import compute_series_keys

EFFECT_DESCRIPTIONS = {
    "future": "its future values, against a usual {usual}",
    "past": "its latest values, against a usual {usual}",
    "static": "its value, against the usual {usual} of the largest series",
    "covariates": "against the usual values of them all",
    "holiday": "against no holiday",
    "recurring day": "against an ordinary day",
    "cycle": "against the cycle's average, in this forecast",
    "past cycle": "against the cycle's average, in the past values",
}
"""The reference against which each kind of effect is measured."""
MIN_EFFECT_Z_SCORE = 2
"""In standard errors. Most covariates of pure noise stay below it."""
STANDARD_DEVIATION_PER_MAE = 1.25
"""That of normally distributed errors."""
MEMBER_LINE_PATTERN = re.compile(r"(\s*)(\d+-(\S+)): weight (\d\.\d+)(?: \(.*? in the median\))?(?:, of$|, )?(.*)")


def select_distinguishable_effects(effects: pd.DataFrame, panel: Panel, typical_errors: np.ndarray) -> pd.DataFrame:
    """Drop each series' inputs whose effect is too small for its data to tell from 0.

    An input is dropped unless the root mean square of its nonzero effects exceeds `MIN_EFFECT_Z_SCORE` standard errors.
    The standard error of one coefficient is at least that of the mean of the series' rows. An effect other than a cycle
    may sum one coefficient for each forecast step.

    Args:
        effects: The run's effects table.
        panel: The run's data.
        typical_errors: For each series key, the lower mean absolute error of the model and of seasonal naive, or NaN.
    """
    if effects.empty:
        return effects
    keys = compute_series_keys(effects, panel.ids, panel.target_names)
    row_counts = np.maximum(panel.observed_lengths[keys // len(panel.target_names)], 1)
    coefficient_counts = np.where(effects["kind"].isin(["cycle", "past cycle"]), 1, effects["step"].max())
    deviations = STANDARD_DEVIATION_PER_MAE * np.nan_to_num(typical_errors[keys])
    standard_errors = deviations * np.sqrt(coefficient_counts / row_counts)
    squares = effects["effect"].where(effects["effect"] != 0) ** 2
    mean_squares = squares.groupby([keys, effects["kind"], effects["input"]], observed=True).transform("mean")
    return effects[np.sqrt(mean_squares) > MIN_EFFECT_Z_SCORE * standard_errors]


def build_effects_table(rows: pd.DataFrame, title: str) -> TextTable:
    """Build the static table of one series' effects. With JavaScript, `effects.js` displays those of any series."""
    step_count = rows["time"].nunique()
    cells = []
    for (kind, name, reference_value), input_effects in rows.groupby(["kind", "input", "usual"], observed=True)[
        "effect"
    ]:
        values = np.round([input_effects.sum() / step_count, input_effects.min(), input_effects.max()], 9) + 0.0
        cells.append(
            (
                -input_effects.abs().max(),
                [str(name), EFFECT_DESCRIPTIONS[str(kind)].format(usual=reference_value), *map(format_number, values)],
            )
        )
    header = ["Input", "Measured as", "Average", "Lowest", "Highest"]
    return TextTable(f"Effects on {title}, per step", header, [row for _, row in sorted(cells)])


def parse_ensemble_members(choices: list[str]) -> tuple[list[dict[str, object]], list[str]]:
    """Parse the ensemble members from the lines that `train` printed. Return them and the remaining lines."""
    members: list[dict[str, object]] = [
        {
            "depth": len(match[1]) // 2,
            "name": match[2],
            "summary": BUILT_IN_MODELS[match[3]].summary if match[3] in BUILT_IN_MODELS else "",
            "weight": float(match[4]),
            "details": match[5],
        }
        for match in filter(None, map(MEMBER_LINE_PATTERN.fullmatch, choices))
    ]
    return members, [line for line in choices if not MEMBER_LINE_PATTERN.fullmatch(line)]
