"""Describes a leaderboard in sentences: the rows that were scored, the winner, and the value of overrides."""

from pathlib import Path

from forecaster.comparison.leaderboard import Entry, Leaderboard
from forecaster.comparison.override_value import OverrideValue
from forecaster.errors import format_count, format_list
from forecaster.reporting.tables.formatting import (
    SPLIT_NAMES,
    describe_baseline_skill,
    format_metric_cell,
    format_number,
    get_metric_label,
)


def describe_scored_rows(leaderboard: Leaderboard) -> str:
    """Describe the split, targets, horizon and time range that distinguish `leaderboard` from others."""
    labels = leaderboard.row_labels
    targets = format_list(leaderboard.target_names, 3)
    times = labels["time"].cat.categories
    values = f"{format_count(len(labels), 'value')} from {times[0]} to {times[-1]}"
    if leaderboard.split:
        experiment = next(entry.candidate.run for entry in leaderboard.entries if entry.candidate.run).experiment
        dataset = f" in {Path(experiment.dataset).name}" if experiment.dataset else ""
        return f"{SPLIT_NAMES[leaderboard.split]} rows: {targets}{dataset}, horizon {experiment.horizon}, {values}"
    if not leaderboard.has_origins:
        return f"rows: {targets}, {values}"
    origins = labels["origin"].cat.categories
    origin_range = f"at {origins[0]}" if len(origins) == 1 else f"from {origins[0]} to {origins[-1]}"
    return f"rows: {targets}, {values}, issued {origin_range}"


def compute_mean_skill(leaderboard: Leaderboard, entry: Entry) -> dict[str, float]:
    """Return the skill of `entry` against each baseline for which it is defined, averaged over its seed group."""
    samples = leaderboard.get_seed_samples(entry)
    return {
        name: sum(sample.skill[name] or 0 for sample in samples) / len(samples)
        for name, skill in entry.skill.items()
        if skill is not None
    }


def format_conclusion(leaderboard: Leaderboard) -> str:
    """Return sentences that name the best entry, with its significance and its skill."""
    entries = leaderboard.best_seed_entries
    best = entries[0]
    sentences = _describe_ranking(leaderboard, [entry for entry in entries if entry.candidate.has_origins])
    value = format_metric_cell(leaderboard.compute_mean_scores(best), leaderboard.metric)
    score = f"{'It' if len(sentences) == 1 else best.label} has {get_metric_label(leaderboard.metric)} {value}"
    skill_text = describe_baseline_skill(compute_mean_skill(leaderboard, best))
    sentences.append(f"{score}, which is {skill_text}." if skill_text else f"{score}.")
    if unranked_names := list(dict.fromkeys(entry.candidate.name for entry in entries if entry.verdict == "unranked")):
        sentences.append(
            f"There is no origin column in {format_list(unranked_names)}. Forecasts are ranked and compared with "
            "baselines only at equal origins: add that column, or give --origin TIME."
        )
    return " ".join(sentences + [_describe_overrides(leaderboard, value) for value in leaderboard.overrides])


def _describe_ranking(leaderboard: Leaderboard, ranked_entries: list[Entry]) -> list[str]:
    if len(ranked_entries) < 2:
        return []
    best, *others = ranked_entries
    if not others[0].is_tested:
        remedy = "Lengthen split.test, or use `forecast backtest`." if leaderboard.split else "Score more origins."
        return [f"{best.label} scores best, but there are too few rows to tell the forecasts apart.", remedy]
    if tied_count := sum(entry.verdict == "tied" for entry in others):
        sentence = (
            f"{best.label} scores best, but is not significantly different from {format_count(tied_count, 'other')}."
        )
        return [sentence, "Prefer the simplest that beats the baselines."] if leaderboard.split else [sentence]
    return [f"{best.label} is better than {others[0].label if len(others) == 1 else 'all the others'}."]


def get_override_label(leaderboard: Leaderboard, value: OverrideValue) -> str:
    """Return the label of the entry that `value` measures, or its path if the leaderboard omits it."""
    return next((entry.label for entry in leaderboard.entries if entry.candidate.path == value.path), value.path)


def _describe_overrides(leaderboard: Leaderboard, value: OverrideValue) -> str:
    subset = value.subsets["overridden"]
    subject = (
        f"In {get_override_label(leaderboard, value)}, a person" if len(leaderboard.overrides) > 1 else "Overrides"
    )
    change = f"{subject} changed {subset.count:,} of {format_count(value.subsets['all'].count, 'value')}"
    scores = f"from {format_number(subset.model_score)} to {format_number(subset.override_score)}"
    value_added = "" if subset.value_added is None else f" (value added: {subset.value_added:+.0%})"
    return f"{change}, and the {get_metric_label(value.metric)} of those went {scores}{value_added}."
