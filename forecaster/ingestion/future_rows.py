"""Gives a run's panel the values of its future covariates, for one or several scenarios."""

from dataclasses import replace

from forecaster.config.sections import Read
from forecaster.core.hierarchy import select_bottom_level
from forecaster.core.labels import find_name_indices
from forecaster.core.panel import Panel
from forecaster.errors import InputError, format_list
from forecaster.ingestion.aggregation import reduce_rows
from forecaster.ingestion.batches import make_long_table
from forecaster.ingestion.dataset import Dataset
from forecaster.ingestion.panel_builder import PanelInputs, build_panel, extract_steps, get_group_values
from forecaster.ingestion.parsing.parser import ParsedTable, parse_table, select_data_rows
from forecaster.ingestion.parsing.uniqueness import reject_duplicate_steps
from forecaster.ingestion.row_operations import overlay_steps
from forecaster.ingestion.scenarios import split_scenarios
from forecaster.ingestion.sources.files import DataLike, read_table
from forecaster.ingestion.validation import Batch, Extremes, validate_rows
from forecaster.ingestion.vintages.detection import reject_vintage_table
from forecaster.ingestion.vintages.merging import attach_vintages, override_vintages
from forecaster.ingestion.vintages.parsing import read_vintage_table


def merge_future_rows(dataset: Dataset, future: DataLike, accept: bool = False) -> tuple[dict[str, Panel], list[str]]:
    """Merge values of the future covariates, or new vintages of them, into the panel of `dataset`.

    Args:
        dataset: A run's dataset.
        future: The table, which may have a `scenario` column.
        accept: Whether to skip the validation.
    Returns:
        A panel for each scenario, under the empty name if there is none; and notices.
    """
    experiment = dataset.experiment
    panel = dataset.panel
    if not (names := experiment.covariates.future):
        raise InputError("This run has no covariates.future, so --future has nothing to give it. Leave it out.")
    issued = experiment.covariates.issued
    if issued and (table := read_vintage_table(future, experiment, issued)).match_columns(issued.at):
        bare_panel = replace(panel, vintage_tables=())
        scenarios = split_scenarios(table, experiment).items()
        return {name: attach_vintages(bare_panel, experiment, panel, rows) for name, rows in scenarios}, []
    # This is another file than the dataset, so the settings for its layout do not apply.
    explicit_read = dataset.schema.explicit_read
    read = Read(encoding=explicit_read.encoding, decimal=explicit_read.decimal)
    table = read_table(future, read, [*names, *experiment.series]).add_empty_columns(panel.vintage_covariates)
    panels = {}
    notices = list[str]()
    for name, scenario_table in split_scenarios(table, experiment).items():
        long_table = make_long_table(scenario_table, experiment, None if experiment.wide else experiment.time)
        parsed = parse_table(select_data_rows(long_table, experiment, panel.ids, only_future=True), dataset.schema)
        if not experiment.aggregate:
            try:
                reject_duplicate_steps(parsed, parsed.table.get_file_slices())
            except InputError:
                reject_vintage_table(table, experiment)
                raise
        panels[name] = _merge_scenario(dataset, parsed, accept)
        notices += parsed.notices
    return panels, list(dict.fromkeys(notices))


def _merge_scenario(dataset: Dataset, parsed: ParsedTable, accept: bool) -> Panel:
    panel = select_bottom_level(dataset.panel)
    schema = parsed.schema
    name = parsed.table.source_name
    steps, _ = reduce_rows(parsed.rows, schema.experiment)
    steps = replace(steps, weights=steps.weights * 0, timestamps=None)
    if unknown_ids := sorted({*steps.ids} - {*panel.ids}):
        problem = f"{name} has series that the data lacks: {format_list(unknown_ids)}."
        raise InputError(problem, code="unknown_series", value=unknown_ids[0], remedy="Correct or drop them.")
    for column in panel.categories.keys() & steps.columns.keys():
        if len(labels := steps.columns[column].categories) and not labels.isin(panel.categories[column]).any():
            known_labels = format_list(panel.categories[column])
            problem = f"{column} holds {format_list(list(labels))}, but the model knows it as {known_labels}."
            raise InputError(problem, code="unknown_category", location=name, remedy="Write it that way.")
    ends = (panel.start_positions + panel.observed_lengths)[find_name_indices(steps.ids, panel.ids)][steps.series]
    if not schema.experiment.time:
        steps = replace(steps, positions=steps.positions + ends)
    stored_steps = extract_steps(panel, schema, dataset.source_rows.coverage)
    if not accept:
        (extremes := Extremes()).add_batch(parsed)
        validate_rows(Batch(name, schema, steps, None, extremes, parsed.units), panel, stored_steps)
    if not (steps.positions >= ends).any():
        problem = f"{name} has no row after the data's end, {panel.format_time(0, panel.observed_lengths[0] - 1)}."
        raise InputError(problem, code="no_future_rows", remedy="Check its dates.")
    shares_end = panel.end_position is not None
    inputs = PanelInputs(
        schema, dataset.source_rows, name, get_group_values(panel), panel.units, shares_end, panel.closed_ids
    )
    merged = build_panel(overlay_steps(stored_steps, steps), inputs, [])
    was_closed = set(dataset.panel.closed_ids)
    merged = replace(merged, closed_ids=[name for name in merged.closed_ids if name in was_closed])
    return override_vintages(merged, dataset.panel, steps[steps.positions >= ends])
