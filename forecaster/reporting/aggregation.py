"""Grouped means, shared by charts and tables."""

import numpy as np


def compute_means_by_key(keys: np.ndarray, values: np.ndarray, key_count: int) -> np.ndarray:
    """Return the mean of the non-NaN `values` for each key, shape [key_count]; NaN for a key without values."""
    if not (is_observed := ~np.isnan(values)).all():
        keys = keys[is_observed]
        values = values[is_observed]
    with np.errstate(all="ignore"):
        return np.asarray(np.bincount(keys, values, key_count) / np.bincount(keys, minlength=key_count))
