"""Prints the result of a finished run or a comparison."""

import shlex
from collections import Counter
from typing import Any

from forecaster.cli.table_layout import measure_table_width
from forecaster.cli.terminal import format_labeled_lines, get_output_width, print_stdout, print_table, print_wrapped
from forecaster.comparison.leaderboard import Comparison, Leaderboard
from forecaster.config.load import flatten_settings
from forecaster.config.registry import get_model_entry
from forecaster.config.yaml_text import dump_yaml
from forecaster.diagnostics.alerts import summarize_alerts
from forecaster.reporting.html.glossary import Glossary
from forecaster.reporting.tables.conclusions import format_conclusion
from forecaster.reporting.tables.effects import parse_ensemble_members
from forecaster.reporting.tables.formatting import TextTable, build_result_tables, format_result_lines
from forecaster.reporting.tables.leaderboard import build_ranking_table
from forecaster.reporting.tables.next_values import build_next_values_table
from forecaster.reporting.tables.tuning import build_tuning_tables
from forecaster.runs.run import Run
from forecaster.scoring.metrics import get_evaluation_split

KEY_METRICS = ("mae", "rmse", "bias", "coverage", "wape", "smape")
"""In order of preference, after the metric by which the run is judged."""
KEY_METRIC_COUNT = 5
MAX_DISPLAYED_TRIALS = 5
"""Every trial was already printed when it ended."""


def build_run_document(run: Run) -> dict[str, Any]:
    """Return the --json output for `run`."""
    record_fields = run.record.model_dump(
        include={"status", "choices", "notices", "findings", "tuned"}, exclude_none=True
    )
    alerts = run.alerts.astype(object).where(run.alerts.notna(), None).to_dict("records")
    return {"run": str(run.path), "metrics": run.metrics, **record_fields, "alerts": alerts}


def print_comparison(comparison: Comparison) -> None:
    for leaderboard in comparison.leaderboards:
        _print_leaderboard(leaderboard)


def _print_leaderboard(leaderboard: Leaderboard) -> None:
    """Print the ranking, the directory of each run by its number in the ranking, and the conclusion."""
    entries = leaderboard.best_seed_entries
    numbers = [str(number) for number in range(1, len(entries) + 1)] + [""] * len(leaderboard.baselines)
    for has_secondary_metrics in (True, False):
        table = build_ranking_table(leaderboard, has_secondary_metrics)
        rows = [[number, *row] for number, row in zip(numbers, table.rows, strict=True)]
        if measure_table_width(table := TextTable(table.title, ["#", *table.header], rows)) <= get_output_width():
            break
    print_table(table)
    print_stdout()
    for number, entry in enumerate(entries, 1):
        if entry.candidate.run:
            print_stdout(f"{number}: {entry.candidate.path}", "dim")
    print_wrapped(format_conclusion(leaderboard))


def print_run_result(run: Run, printed_notices: list[str], is_verbose: bool = False) -> None:
    """Print the verdict, key metrics, next values and findings of `run`.

    Args:
        run: A finished run.
        printed_notices: The notices to leave out.
        is_verbose: Whether to print every metric, and the settings that the model chose.
    """
    record = run.record
    for table in build_tuning_tables(run, MAX_DISPLAYED_TRIALS):
        print_table(table)
    print_stdout()
    if is_verbose:
        _print_model_details(run)
    else:
        print_wrapped(f"Model {run.experiment.model.label}{_describe_members(record.choices)}")
    if record.kind != "final":
        _print_scores(run, is_verbose)
    if next_values := build_next_values_table(run):
        print_table(next_values)
    notices = dict.fromkeys([*record.notices, *summarize_alerts(run.alerts)])
    if lines := [*(f"Note: {notice}" for notice in notices if notice not in printed_notices), *record.findings]:
        print_wrapped("\n" + "\n".join(lines), "yellow")
    path = shlex.quote(str(run.path))
    next_steps = {"Report": str(run.report_path), "Forecast": f"forecast predict --run {path}"}
    if not next_values:
        next_steps["Forecast"] += " --future FILE"
    if record.kind != "final" and run.metrics[get_evaluation_split(run.metrics)]:
        next_steps["Refit"] = f"forecast train --final {path}   (on every row, for real use)"
        next_steps |= {} if is_verbose else {"More": "--verbose prints every metric, and metrics.json holds them"}
    print_stdout("\n" + "\n".join(format_labeled_lines(next_steps)))


def _print_scores(run: Run, is_verbose: bool) -> None:
    """Print the verdict, the tables of metrics, and what each metric means."""
    objective = run.experiment.objective
    scores = run.metrics[get_evaluation_split(run.metrics)]
    preferred_metrics = dict.fromkeys([objective.select_primary_metric(scores), *KEY_METRICS])
    key_metrics = [name for name in preferred_metrics if scores.get(name) is not None][:KEY_METRIC_COUNT]
    names = None if is_verbose else key_metrics
    for index, line in enumerate(format_result_lines(run.metrics, objective, names)):
        print_wrapped(line, "" if index else "bold")
    headings = []
    for table in build_result_tables(run.metrics, run.experiment.model.label, objective, names):
        print_table(table)
        headings += table.header if table.header[0] else [row[0] for row in table.rows]
    if definitions := Glossary().pop_definitions(headings):
        print_wrapped("".join(f"\n{term}: {definition}" for term, definition in definitions), "dim")


def _describe_members(choices: list[str]) -> str:
    """Return a phrase with the total weight of each model type in an ensemble, or "" for another model."""
    members: list[dict[str, Any]] = parse_ensemble_members(choices)[0]
    weights = Counter[str]()
    ancestor_weights = [1.0]
    for index, member in enumerate(members):
        del ancestor_weights[member["depth"] + 1 :]
        ancestor_weights.append(ancestor_weights[-1] * member["weight"])
        if index + 1 == len(members) or members[index + 1]["depth"] <= member["depth"]:
            weights[member["name"].partition("-")[2]] += ancestor_weights[-1]
    shares = [f"{name} {weight:.0%}" for name, weight in weights.most_common() if round(weight, 2)]
    return f": a weighted mean of {', '.join(shares)}" if shares else ""


def _print_model_details(run: Run) -> None:
    experiment = run.experiment
    setting_paths = ["horizon", "point"]
    if experiment.capabilities.uses_windows and experiment.n_steps:
        setting_paths += ["n_steps", "scaling", "covariates.calendar"]
    if get_model_entry(experiment.model).is_network:
        setting_paths += ["model.units", "model.head", "training.loss", "training.batch_size", "training.schedule"]
    settings = flatten_settings(experiment.to_dict())
    setting_texts = [
        f"{path.split('.')[-1]} {dump_yaml(settings[path], inline=True)}"
        for path in setting_paths
        if settings.get(path)
    ]
    print_stdout(f"Model {experiment.model.label}: {', '.join(setting_texts)}")
    for choice in run.record.choices:
        print_stdout(f"  {choice}")
