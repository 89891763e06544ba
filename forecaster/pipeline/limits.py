"""The limits of a set of forecasts, for each origin and step."""

from dataclasses import dataclass, replace

import numpy as np

from forecaster.core.forecast import expand_level_axis


@dataclass(frozen=True)
class Limits:
    lower: np.ndarray
    upper: np.ndarray
    """Like `lower`, of shape [origin, step, target]. The step axis has length 1 if all steps have the same limits."""
    is_non_decreasing: bool = False
    """Whether each step is also at least the previous one."""

    def __getitem__(self, origins: slice | np.ndarray) -> Limits:
        return replace(self, lower=self.lower[origins], upper=self.upper[origins])

    def select_target(self, target: int) -> Limits:
        """Return limits of shape [origin, step]."""
        return replace(self, lower=self.lower[..., target], upper=self.upper[..., target])

    @property
    def is_fixed(self) -> np.ndarray:
        """Whether the limits allow only one value, as those of a structural zero do."""
        return np.asarray(self.lower == self.upper)

    def clip(self, values: np.ndarray) -> np.ndarray:
        """Clip `values`, which have the shape of the limits, or a level axis too."""
        values = np.maximum(values, expand_level_axis(self.lower, values))
        values = np.maximum.accumulate(values, axis=1) if self.is_non_decreasing else values
        return np.asarray(np.minimum(values, expand_level_axis(self.upper, values)))
