"""Converts leaderboards to the JSON documents and DataFrames that `compare` and `score` return."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from forecaster.comparison.grouped_metrics import compute_all_grouped_metrics
from forecaster.comparison.leaderboard import Comparison, Entry, Leaderboard
from forecaster.config.yaml_text import dump_yaml
from forecaster.reporting.tables.conclusions import format_conclusion
from forecaster.scoring.metrics import Scores


def build_comparison_document(comparison: Comparison) -> dict[str, Any]:
    """Return the output of `compare --json`, with the keys `runs`, `groups` and `notices`."""
    numbered_leaderboards = list(enumerate(comparison.leaderboards, 1))
    runs = [
        {"run": entry.candidate.path, "group": number, "metric": leaderboard.metric}
        | _describe_entry(entry)
        | {"seeds": entry.seeds, "settings": entry.settings}
        for number, leaderboard in numbered_leaderboards
        for entry in leaderboard.entries
    ]
    groups = [
        {
            "group": number,
            "split": leaderboard.split,
            "baselines": {item.name: item.metrics.get(leaderboard.baseline_metric) for item in leaderboard.baselines},
            "conclusion": format_conclusion(leaderboard),
        }
        for number, leaderboard in numbered_leaderboards
    ]
    return {"runs": runs, "groups": groups, "notices": comparison.notices}


def build_comparison_frame(comparison: Comparison) -> pd.DataFrame:
    """Return one row per entry of `comparison`, with its scores and its differing settings."""

    def build_row(run: dict[str, Any]) -> dict[str, Any]:
        numbers = _flatten_numbers(run) | {f"seeds_{name}": value for name, value in (run["seeds"] or {}).items()}
        settings = {
            name: dump_yaml(value, inline=True) if isinstance(value, list) else value
            for name, value in run["settings"].items()
        }
        return {name: run[name] for name in ("run", "group", "verdict", "metric")} | numbers | settings

    return pd.DataFrame(map(build_row, build_comparison_document(comparison)["runs"]))


def build_score_document(comparison: Comparison) -> dict[str, Any]:
    """Return the output of `score --json`. Its `metrics` are the first entry's, laid out like a run's."""
    (leaderboard,) = comparison.leaderboards
    standings = [
        {"forecast": entry.candidate.path}
        | _describe_entry(entry)
        | {"metrics": _compute_detailed_metrics(leaderboard, entry)}
        for entry in leaderboard.entries
    ]
    baselines = {baseline.name: {"val": {}, "test": baseline.metrics} for baseline in leaderboard.baselines}
    splits = {"val": {}, "test": standings[0]["metrics"], "baselines": baselines}
    return {
        "rows": len(leaderboard.row_labels),
        "metric": leaderboard.metric,
        "metrics": leaderboard.entries[0].metrics | splits,
        "standings": standings,
        "overrides": describe_overrides(leaderboard),
        "conclusion": format_conclusion(leaderboard),
        "notices": comparison.notices,
    }


def describe_overrides(leaderboard: Leaderboard) -> list[dict[str, Any]]:
    """Return the `forecast`, the `metric` and each subset's scores, for each forecast that has overrides."""
    return [
        {"forecast": value.path, "metric": value.metric} | asdict(value)["subsets"] for value in leaderboard.overrides
    ]


def build_score_frame(comparison: Comparison) -> pd.DataFrame:
    """Return one overall row per forecast and baseline, followed by one row per group of each."""
    (leaderboard,) = comparison.leaderboards
    rows = []
    metrics_by_name = {}
    for entry in leaderboard.entries:
        metrics_by_name[entry.candidate.path] = _compute_detailed_metrics(leaderboard, entry)
        labels = {"forecast": entry.candidate.path, "by": "overall", "part": "", "verdict": entry.verdict}
        rows.append(labels | _flatten_numbers(_describe_entry(entry)))
    for baseline in leaderboard.baselines:
        metrics_by_name[baseline.name] = baseline.metrics
        labels = {"forecast": baseline.name, "by": "overall", "part": "", "verdict": "baseline"}
        rows.append(labels | _select_numbers(baseline.metrics))
    rows += [
        {"forecast": name, "by": column, "part": group, "verdict": ""} | scores
        for column in leaderboard.group_columns
        for name, metrics in metrics_by_name.items()
        for group, scores in metrics[f"by_{column}"].items()
    ]
    frame = pd.DataFrame(rows)
    return frame.astype(dict.fromkeys(frame.columns[4:].drop("count"), float))


def _describe_entry(entry: Entry) -> dict[str, Any]:
    return {
        "label": entry.label,
        "metrics": entry.metrics,
        "verdict": entry.verdict,
        "skill": entry.skill,
        "difference": entry.difference.mean if entry.difference else None,
        "interval": entry.difference.interval if entry.difference else None,
    }


def _compute_detailed_metrics(leaderboard: Leaderboard, entry: Entry) -> Scores:
    row_labels = leaderboard.row_labels[leaderboard.group_columns]
    return entry.metrics | compute_all_grouped_metrics(entry.candidate.rows, row_labels)


def _select_numbers(scores: Scores) -> dict[str, float]:
    """Drop the nested scores, and replace None with NaN."""
    return {
        name: float("nan") if value is None else value for name, value in scores.items() if not isinstance(value, dict)
    }


def _flatten_numbers(description: dict[str, Any]) -> dict[str, float]:
    """Return the numbers of a `_describe_entry` result, one for each column."""
    low, high = description["interval"] or (None, None)
    skills = {f"skill_{name}": value for name, value in description["skill"].items()}
    differences = {"difference": description["difference"], "low": low, "high": high}
    return _select_numbers(description["metrics"] | skills | differences)
