"""Censored rows, whose target is only a lower bound of demand."""

from dataclasses import replace

import numpy as np

from forecaster.core.hierarchy import MAX_FILLED_SHARE, get_bottom_level_mask
from forecaster.core.panel import Panel


def flag_censored_rows(panel: Panel, column: str) -> np.ndarray:
    """Return a mask of shape [row]. An aggregate is censored where any of its series is, and an empty flag is false."""
    return np.asarray(panel.covariates[column] > 0)


def replace_censored_targets(panel: Panel, column: str, targets: np.ndarray) -> Panel:
    """Return `panel` with `targets`, shape [row, target], and without the flag `column`."""
    covariates = {name: values for name, values in panel.covariates.items() if name != column}
    return replace(panel, targets=targets, covariates=covariates)


def mask_censored_targets(panel: Panel, column: str | None) -> Panel:
    """Replace by NaN the targets that `column` flags, and drop it. If `column` is None, return `panel`."""
    if column is None:
        return panel
    # The flag of an aggregate is the share of its series that are censored.
    max_shares = panel.repeat_per_row(MAX_FILLED_SHARE * ~get_bottom_level_mask(panel))
    targets = np.where((panel.covariates[column] > max_shares)[:, None], np.nan, panel.targets)
    return replace_censored_targets(panel, column, targets)
