"""Detects a table of vintages that was given as plain rows."""

import re

from forecaster.config.schema import Experiment
from forecaster.errors import InputError
from forecaster.ingestion.base.heuristics import MAJORITY
from forecaster.ingestion.base.raw_table import RawTable
from forecaster.ingestion.inference.column_roles import count_groups
from forecaster.ingestion.timestamps.time_columns import list_time_candidates

ISSUE_TIME_NAME = re.compile(r"issu|vintage|publi|as.?of|init|reference|forecast|origin|run|made|created")


def reject_vintage_table(table: RawTable, experiment: Experiment) -> None:
    """Raise `InputError` if the rows of `table` that share a time differ by their issue time, so aggregation leaks."""
    keys = [match for name in (*experiment.series, *(experiment.time or [])) for match in table.match_columns(name)]
    targets = [match for name in experiment.target for match in table.match_columns(name)]
    others = [name for name in table.column_names if name not in (*keys, *targets)]
    dates = [name for name in others if list_time_candidates(table, {*table.column_names} - {name})]
    repeats_target = targets and count_groups(table, [*keys, *targets]) == count_groups(table, keys)
    for name in dates:
        # Without `time`, one of the date columns is the time.
        is_unique = count_groups(table, [*keys, *([name] if experiment.time else dates)]) == len(table)
        is_shared = count_groups(table, [name]) <= MAJORITY * len(table)
        if is_unique and is_shared and (repeats_target or ISSUE_TIME_NAME.search(name.lower())):
            message = (
                f"{table.source_name} has several rows for a time, each with another {name}. They look like vintages "
                "of forecasts, and combining them would leak later vintages to earlier origins."
            )
            remedy = f"Set `covariates.issued: {{dataset: FILE, at: {name}}}`, beside data with one row per time."
            raise InputError(message, code="vintage_table", value=name, remedy=remedy) from None
