"""Measures the value that a person's overrides added to a model's forecasts."""

from dataclasses import dataclass

import numpy as np

from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import compute_scores, compute_skill


@dataclass(frozen=True)
class SubsetValue:
    """The scores of a subset of the rows, without and with the overrides."""

    count: int
    model_score: float | None
    override_score: float | None
    value_added: float | None
    """1 - override_score / model_score, so it is positive if the overrides lowered the error."""
    improved_count: int
    """The number of rows in which the override is closer to the actual value than the model's forecast."""


@dataclass(frozen=True)
class OverrideValue:
    path: str
    """The candidate that includes the overrides."""
    metric: str
    subsets: dict[str, SubsetValue]
    """The non-empty subsets among "all", "overridden", "raised" and "lowered"."""


def measure_override_value(path: str, rows: ScoredRows, model_rows: ScoredRows, metric: str) -> OverrideValue:
    """Compare the forecasts of the candidate at `path`, `rows`, with the same rows before overrides, by `metric`."""
    change = rows.forecast - model_rows.forecast
    is_improved = np.abs(rows.error) < np.abs(model_rows.error)
    masks = {"all": np.ones(len(change), bool), "overridden": change != 0, "raised": change > 0, "lowered": change < 0}

    def measure_subset(mask: np.ndarray) -> SubsetValue:
        model_score = compute_scores(model_rows[mask], details=False)[metric]
        score = compute_scores(rows[mask], details=False)[metric]
        value_added = compute_skill(score, model_score)
        return SubsetValue(int(mask.sum()), model_score, score, value_added, int(is_improved[mask].sum()))

    return OverrideValue(path, metric, {name: measure_subset(mask) for name, mask in masks.items() if mask.any()})
