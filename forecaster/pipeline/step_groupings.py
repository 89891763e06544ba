"""Groups steps by what is known about them in advance: the phase of a cycle, or the value of a future covariate."""

from dataclasses import dataclass

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.future_covariates import get_future_covariate
from forecaster.core.panel import Origins, Panel
from forecaster.core.timeline import DAY, WEEK, Timeline

NO_GROUP = -1


@dataclass(frozen=True)
class PhaseGrouping:
    period: int

    @property
    def description(self) -> str:
        return f"a phase of the {self.period}-step cycle"

    def count_groups(self, panel: Panel) -> int:
        return self.period

    def label_rows(self, panel: Panel) -> np.ndarray:
        """Return the group of each row, shape [row]."""
        positions = np.arange(len(panel.targets)) + panel.repeat_per_row(panel.start_positions - panel.offsets[:-1])
        return self._label_positions(panel.timeline, positions)

    def label_future_steps(self, panel: Panel, origins: Origins, step_count: int) -> np.ndarray:
        """Return the group of each step after `origins`, shape [origin, step]."""
        return self._label_positions(panel.timeline, panel.get_positions(origins)[:, None] + 1 + np.arange(step_count))

    def _label_positions(self, timeline: Timeline, positions: np.ndarray) -> np.ndarray:
        if timeline.in_utc and timeline.step_duration < DAY and positions.size:
            # Opening hours follow the local clock through a change of the UTC offset.
            span = np.arange(positions.min(), positions.max() + 1)
            shifts = (timeline.get_local_timestamps(span) - timeline.get_timestamps(span)) // timeline.step_duration
            positions = positions + shifts[positions - span[0]]
        return np.asarray(positions % self.period)


@dataclass(frozen=True)
class CovariateGrouping:
    """Groups by category, or by the values 0 and 1 of a numeric covariate. Any other value is in `NO_GROUP`."""

    name: str

    @property
    def description(self) -> str:
        return f"a value of {self.name}"

    def count_groups(self, panel: Panel) -> int:
        return len(panel.categories[self.name]) if self.name in panel.categories else 2

    def label_rows(self, panel: Panel) -> np.ndarray:
        return self._label_values(panel, panel.covariates[self.name])

    def label_future_steps(self, panel: Panel, origins: Origins, step_count: int) -> np.ndarray:
        return self._label_values(panel, get_future_covariate(panel, self.name, origins, step_count))

    def _label_values(self, panel: Panel, values: np.ndarray) -> np.ndarray:
        has_group = values >= 0 if self.name in panel.categories else (values == 0) | (values == 1)
        return np.where(has_group, values, NO_GROUP).astype(int)


Grouping = PhaseGrouping | CovariateGrouping


def list_groupings(experiment: Experiment, timeline: Timeline, includes_season: bool) -> list[Grouping]:
    """Return a grouping for each future covariate, then for each cycle and for the week, from short to long.

    Args:
        experiment: Supplies the future covariates, the cycles and the season.
        timeline: The week is included if its steps are at most a day long.
        includes_season: Whether the season is included although it was not detected as a cycle.
    """
    periods = {*(experiment.cycles or []), *[experiment.season or 1] * includes_season}
    if timeline.step_duration <= DAY:
        periods.add(timeline.count_steps_in(WEEK))
    return [*map(CovariateGrouping, experiment.covariates.future), *map(PhaseGrouping, sorted(periods - {0, 1}))]
