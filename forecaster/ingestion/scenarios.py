"""Splits a table of future covariates into its scenarios."""

import numpy as np

from forecaster.config.schema import Experiment
from forecaster.core.labels import SCENARIO_COLUMN
from forecaster.errors import InputError
from forecaster.ingestion.base.names import normalize_name
from forecaster.ingestion.base.raw_table import RawTable

MAX_SCENARIOS = 100
"""Each scenario is a full forecast, so a column of row ids must not pass for scenarios."""


def split_scenarios(table: RawTable, experiment: Experiment) -> dict[str, RawTable]:
    """Split `table` by its scenario column, unless `experiment` gives that column another role.

    Returns:
        The rows of each scenario and those that name none, in file order. Without scenarios, the one key is "".
    """
    configured = {normalize_name(name) for names in experiment.column_roles.values() for name in names}
    if SCENARIO_COLUMN in configured or not (matches := table.match_columns(SCENARIO_COLUMN)):
        return {"": table}
    column = table.get_text_column(matches[0])
    texts = np.array(column.texts.to_pylist(), object)
    if len(names := list(filter(None, dict.fromkeys(texts[column.codes])))) > MAX_SCENARIOS:
        message = f"{table.source_name} has {len(names):,} scenarios, and the limit is {MAX_SCENARIOS}."
        raise InputError(message, code="too_many_scenarios", value=len(names), remedy="Split it.")
    return {name: table.take(np.isin(texts, ["", name])[column.codes]) for name in names or [""]}
