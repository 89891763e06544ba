"""Scores candidates that forecast the same rows, ranks them, and assigns each a verdict."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecaster.comparison.candidate_labels import build_candidate_labels, find_differing_settings
from forecaster.comparison.candidates import Candidate, CandidateGroup
from forecaster.comparison.leaderboard import Entry, Leaderboard, get_baseline_metric
from forecaster.comparison.override_value import measure_override_value
from forecaster.comparison.significance import DependenceStructure, PairedDifference, estimate_paired_difference
from forecaster.config.metrics import METRICS
from forecaster.core.labels import parse_time_labels
from forecaster.errors import InputError
from forecaster.scoring.formulas import ScoredRows
from forecaster.scoring.metrics import Scores, compute_row_contributions, compute_scores, compute_skill


@dataclass(frozen=True)
class SeedGroup:
    """Candidates that differ only in seed, best first."""

    candidates: list[Candidate]
    values: list[float]
    """The ranking metric of each candidate."""

    @property
    def sample_indices(self) -> list[int]:
        """A repeated run counts once, since duplicates would shrink the standard deviation across seeds."""
        seeds = [candidate.settings.get("seed") for candidate in self.candidates]
        return list({key: index for index, key in enumerate(zip(seeds, self.values, strict=True))}.values())

    @property
    def mean(self) -> float:
        return float(np.take(self.values, self.sample_indices).mean())

    def summarize_seeds(self) -> dict[str, float] | None:
        if (seed_count := len({candidate.settings.get("seed") for candidate in self.candidates})) == 1:
            return None
        spread = float(np.take(self.values, self.sample_indices).std(ddof=1))
        return {"count": seed_count, "mean": self.mean, "spread": spread}

    def compute_contributions(self, metric: str) -> tuple[np.ndarray, float]:
        """Return each row's contribution to `mean`, and the variance of `mean` across seeds."""
        samples = np.array(
            [compute_row_contributions(self.candidates[index].rows, metric) for index in self.sample_indices]
        )
        variance = float(samples.sum(axis=1).var(ddof=1)) / len(samples) if len(samples) > 1 else 0.0
        return samples.mean(axis=0), variance


def rank_candidates(group: CandidateGroup, metric: str | None) -> Leaderboard:
    """Rank candidates, and test each against the best. Runs that differ only in seed are ranked by their mean.

    Args:
        group: The candidates and their baselines.
        metric: The ranking metric, or None for the primary metric of the group's objective.
    Returns:
        The leaderboard.
    Raises:
        InputError: If `metric` is undefined for a candidate, or is not comparable between candidates.
    """
    candidates = group.candidates
    scores = {candidate.path: compute_scores(candidate.rows, details=False) for candidate in candidates}
    metric = metric or group.objective.select_primary_metric(scores[candidates[0].path])
    rows_by_path = {candidate.path: candidate.rows for candidate in candidates}
    overrides = [
        measure_override_value(item.path, item.rows, rows_by_path[item.model_path], get_baseline_metric(metric))
        for item in candidates
        if item.model_path
    ]
    if METRICS[metric].needs_quantiles:
        # A table's second forecast column has no quantiles of its own.
        candidates = [candidate for candidate in candidates if not candidate.source_path]
    _check_rankable(candidates, scores, metric)
    seed_groups = _sort_seed_groups(candidates, {path: values.get(metric, np.nan) for path, values in scores.items()})
    labels = build_candidate_labels([seed_group.candidates[0] for seed_group in seed_groups])
    differences = _test_differences(seed_groups, group.row_labels, metric)
    differing_paths = find_differing_settings(candidates)
    entries: list[Entry] = []
    for rank, (seed_group, difference) in enumerate(zip(seed_groups, differences, strict=True)):
        for index, candidate in enumerate(seed_group.candidates):
            entry = Entry(
                candidate,
                labels[rank],
                scores[candidate.path],
                _compute_baseline_skill(candidate, seed_group.values[index], group, metric),
                _choose_verdict(difference, is_first=not entries),
                difference,
                seed_group=rank,
                seeds=seed_group.summarize_seeds(),
                settings={path: value for path, value in candidate.settings.items() if path in differing_paths},
                is_duplicate=index not in seed_group.sample_indices,
            )
            entries.append(entry)
    return Leaderboard(metric, entries, group.baselines, group.row_labels, group.split, overrides)


def _check_rankable(candidates: list[Candidate], scores: dict[str, Scores], metric: str) -> None:
    """Raise `InputError` unless `metric` is defined for all candidates and comparable between them."""
    for candidate in candidates:
        if scores[candidate.path].get(metric) is None:
            reason = "it has no quantiles" if metric not in scores[candidate.path] else "it is undefined on these rows"
            raise InputError(f"{candidate.path} cannot be ranked by {metric}: {reason}. Choose another --metric.")
    if METRICS[metric].needs_quantiles and len({candidate.rows.levels for candidate in candidates}) > 1:
        raise InputError(
            f"The forecasts have different quantiles, so their {metric} is not comparable. Choose another --metric."
        )


def _sort_seed_groups(candidates: list[Candidate], values_by_path: dict[str, float]) -> list[SeedGroup]:
    """Return the seed groups by ascending mean, with those that have no origins last."""
    members_by_key = defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: values_by_path[candidate.path]):
        members_by_key[candidate.seed_key or candidate.path].append(candidate)
    seed_groups = [
        SeedGroup(members, [values_by_path[member.path] for member in members]) for members in members_by_key.values()
    ]
    return sorted(seed_groups, key=lambda seed_group: (not seed_group.candidates[0].has_origins, seed_group.mean))


def _test_differences(
    seed_groups: list[SeedGroup], row_labels: pd.DataFrame, metric: str
) -> list[PairedDifference | None]:
    """Return each seed group's difference from the first, or None if it has no origins."""
    ranked_groups = [seed_group for seed_group in seed_groups if seed_group.candidates[0].has_origins]
    differences: list[PairedDifference | None] = [None] * len(seed_groups)
    if not ranked_groups:
        return differences
    structure = _build_dependence_structure(row_labels, ranked_groups[0].candidates[0].rows)
    best_contributions, best_variance = ranked_groups[0].compute_contributions(metric)
    for rank, seed_group in enumerate(ranked_groups):
        contributions, variance = seed_group.compute_contributions(metric) if rank else (best_contributions, 0.0)
        differences[rank] = estimate_paired_difference(
            contributions - best_contributions, structure, len(ranked_groups), variance + best_variance if rank else 0
        )
    return differences


def _choose_verdict(difference: PairedDifference | None, is_first: bool) -> str:
    if difference is None:
        return "unranked"
    return "best" if is_first else "worse" if difference.is_significant else "tied"


def _compute_baseline_skill(
    candidate: Candidate, score: float | None, group: CandidateGroup, metric: str
) -> dict[str, float | None]:
    """`score` is the candidate's `metric` on all rows. Without origins, it is not comparable with a baseline's."""
    if not candidate.has_origins:
        score = None
    elif group.baseline_mask is not None:
        score = compute_scores(candidate.rows[group.baseline_mask], details=False).get(metric)
    baseline_metric = get_baseline_metric(metric)
    return {baseline.name: compute_skill(score, baseline.metrics.get(baseline_metric)) for baseline in group.baselines}


def _build_dependence_structure(row_labels: pd.DataFrame, rows: ScoredRows) -> DependenceStructure:
    origin_ranks, time_ranks = (
        pd.factorize(parse_time_labels(row_labels[name], "UTC"), sort=True)[0] for name in ("origin", "time")
    )
    series_indices = pd.factorize(rows.series)[0]
    step_count = int(rows.step.max())
    ranks_in_series = (
        pd.Series(origin_ranks.astype(np.int64) * step_count + rows.step)
        .groupby(series_indices)
        .rank(method="dense")
        .to_numpy(int)
        - 1
    )
    overlap_counts = np.unique(
        (series_indices.astype(np.int64) * (time_ranks.max() + 1) + time_ranks)[rows.target == rows.target[0]],
        return_counts=True,
    )[1]
    return DependenceStructure(origin_ranks, series_indices, ranks_in_series, int(overlap_counts.max()))
