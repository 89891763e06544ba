"""The result of `compare` and `score`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.comparison.candidates import Baseline, Candidate
from forecaster.comparison.grouped_metrics import compute_metric_by_group
from forecaster.comparison.override_value import OverrideValue
from forecaster.comparison.significance import PairedDifference
from forecaster.config.metrics import METRICS, Objective
from forecaster.scoring.metrics import Scores


@dataclass(frozen=True)
class Entry:
    candidate: Candidate
    label: str
    """The model and the settings that distinguish it, or the file name. It is unique among the seed groups."""
    metrics: Scores
    skill: dict[str, float | None]
    """1 - metric / baseline metric, by baseline name, on the rows that the baselines forecast."""
    verdict: str
    """One of "best", "tied", "worse" and, if the candidate has no origins, "unranked"."""
    difference: PairedDifference | None
    """The seed group's difference from the best one; None if the entry is unranked."""
    seed_group: int
    """Runs that differ only in seed share this index, and are ranked by their mean."""
    seeds: dict[str, float] | None
    """The `count` of seeds, and the `mean` and `spread` of their metric; None for a single seed."""
    settings: dict[str, object]
    """The candidate's settings that differ between entries."""
    is_duplicate: bool = False
    """Whether another run of the seed group has the same seed and score, so that this one is not a sample."""

    @property
    def is_tested(self) -> bool:
        return self.difference is not None and self.difference.margin is not None


@dataclass(frozen=True)
class Leaderboard:
    """Candidates that were scored on the same rows. See `CandidateGroup` for `row_labels` and `split`."""

    metric: str
    entries: list[Entry]
    """Ordered best first, with the unranked last."""
    baselines: list[Baseline]
    row_labels: pd.DataFrame
    split: str | None
    overrides: list[OverrideValue]

    @property
    def baseline_metric(self) -> str:
        return get_baseline_metric(self.metric)

    @property
    def has_origins(self) -> bool:
        return any(entry.candidate.has_origins for entry in self.entries)

    @property
    def group_columns(self) -> list[str]:
        """The columns of `row_labels` by which the metrics can be grouped."""
        excluded_columns = ["time"] if self.has_origins else ["time", "origin", "step"]
        return list(self.row_labels.columns.drop(excluded_columns))

    @property
    def target_names(self) -> list[str]:
        return list(self.row_labels["target"].cat.categories)

    @property
    def best_seed_entries(self) -> list[Entry]:
        """The best entry of each seed group, in rank order."""
        return list({entry.seed_group: entry for entry in reversed(self.entries)}.values())[::-1]

    def get_seed_samples(self, entry: Entry) -> list[Entry]:
        """Return the entries over which the mean and standard deviation of the seed group of `entry` are computed."""
        return [other for other in self.entries if other.seed_group == entry.seed_group and not other.is_duplicate]

    def compute_mean_scores(self, entry: Entry) -> Scores:
        """Return the metrics of `entry`, averaged over its seed group."""
        samples = [sample.metrics for sample in self.get_seed_samples(entry)]
        return entry.metrics | {
            name: float(np.mean(np.array([sample[name] for sample in samples], float)))
            for name in METRICS
            if entry.metrics.get(name) is not None
        }

    def compute_group_scores(self, scored: Entry | Baseline, column: str, metric: str) -> pd.Series:
        """Return `metric` by the labels of `column`, one of `group_columns`. An entry's is the mean over its seeds.

        A value is NaN where it is undefined, and for a baseline that has no scores by `column`.
        """
        labels = self.row_labels[column].array
        names = labels.categories.astype("str")
        if isinstance(scored, Baseline):
            scores_by_group = scored.metrics.get(f"by_{column}", {})
            values = {name: scores.get(get_baseline_metric(metric)) for name, scores in scores_by_group.items()}
            return pd.Series(values, dtype=float).reindex(names)
        samples = [sample.candidate.rows for sample in self.get_seed_samples(scored)]
        return pd.Series(np.mean([compute_metric_by_group(rows, labels, metric) for rows in samples], axis=0), names)


@dataclass(frozen=True)
class Comparison:
    """One leaderboard for each set of scored rows. `score` always gives one."""

    leaderboards: list[Leaderboard]
    notices: list[str]


def get_baseline_metric(metric: str) -> str:
    """Return the baselines' equivalent of `metric`. All their quantiles equal the point, so the loss is a median's."""
    return Objective("median").metrics[0] if METRICS[metric].needs_quantiles else metric
