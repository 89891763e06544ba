"""Formats the result of `tune`: the winning settings, the search space and the trials."""

from typing import Any

from forecaster.config.yaml_text import dump_yaml
from forecaster.errors import format_count
from forecaster.reporting.tables.formatting import TextTable, format_number, get_metric_label
from forecaster.runs.run import Run


def build_tuning_tables(run: Run, trial_limit: int) -> list[TextTable]:
    """Build the tables of a search.

    Args:
        run: Any finished run.
        trial_limit: The maximum number of trials to list, best first.
    Returns:
        The winning value and the searched values of each setting, and the trials. Empty if `run` was not tuned.
    """
    if not (tuned := run.record.tuned):
        return []
    trials = run.read_table("trials")
    # A run of format 1 or 2 stores only a space that its config states.
    space = tuned.space or run.experiment.to_dict().get("tune", {}).get("space", {})
    setting_rows = [
        [path, _format_value(value), _describe_dimension(space[path]) if path in space else ""]
        for path, value in tuned.settings.items()
    ]
    metric_heading = f"Validation {get_metric_label(tuned.metric)}"
    title = f"Best settings: trial {tuned.trial}, with validation {get_metric_label(tuned.metric)} "
    settings_table = TextTable(title + format_number(tuned.value), ["Setting", "Best", "Searched"], setting_rows)
    if trials.empty:
        return [settings_table.drop_empty_columns()]
    trial_rows = [
        [
            str(trial["trial"]),
            format_number(trial["value"]) if trial["state"] == "complete" else "",
            *(_format_value(trial[path]) for path in tuned.settings),
            "" if trial["state"] == "complete" else f"{trial['state']}: {trial['note']}",
        ]
        for trial in trials.sort_values("value", kind="stable").head(trial_limit).to_dict("records")
    ]
    title = f"{format_count(len(trials), 'trial')}, best first"
    if len(trials) > trial_limit:
        title = f"The best {trial_limit} of {len(trials):,} trials in trials.csv"
    trials_table = TextTable(title, ["Trial", metric_heading, *tuned.settings, "Note"], trial_rows)
    return [settings_table.drop_empty_columns(), trials_table.drop_empty_columns()]


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return format_number(value)
    return value if isinstance(value, str) else dump_yaml(value, inline=True)


def _describe_dimension(dimension: list[Any] | dict[str, Any]) -> str:
    """Describe a list of values, or the fields of a `Range`."""
    if isinstance(dimension, list):
        return f"one of {', '.join(map(_format_value, dimension))}"
    bounds = f"from {_format_value(dimension['low'])} to {_format_value(dimension['high'])}"
    return bounds + ", integers" * bool(dimension.get("integer")) + ", on a log scale" * bool(dimension.get("log"))
