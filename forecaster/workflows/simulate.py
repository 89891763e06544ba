"""Replay ordering over a run's test rows, beside a rule of steps of cover."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.config.merge_options import MergeOptions
from forecaster.core.censoring import flag_censored_rows
from forecaster.core.hierarchy import get_bottom_level_mask
from forecaster.core.panel import Origins, Panel
from forecaster.errors import InputError, format_count
from forecaster.files import write_text
from forecaster.ingestion.dataset import Dataset, load_stored_dataset
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.stock_table import get_stock_defaults, read_stock_table
from forecaster.inventory.results import SimulationResult
from forecaster.inventory.tradeoff import Replay, evaluate_policies
from forecaster.pipeline.fitting import ensure_error_paths
from forecaster.pipeline.model_loading import load_full_history, load_predictor
from forecaster.pipeline.order_replay import build_replay, find_replay_ranges, get_cover_window
from forecaster.pipeline.stock_matching import Products, find_demand_target, match_products
from forecaster.reporting.writers.forecast_files import ForecastOutput, write_forecast_output
from forecaster.splitting.split import make_fold
from forecaster.workflows.predict import validate_output_paths
from forecaster.workflows.run import Run


def simulate(
    run: str | os.PathLike[str],
    stock: DataLike | None = None,
    *,
    data: DataLike | None = None,
    target: str | None = None,
    out: str | Path | None = None,
    plot: str | Path | None = None,
    force: bool = False,
    runs_dir: str | Path = "runs",
) -> pd.DataFrame:
    """Replay ordering with lost sales over the rows that the run's model has not learnt from.

    Args:
        run: A run directory, or "latest".
        stock: A stock file, as for `order`. Its quantities in stock are not used. Default: the `inventory` setting.
        data: Later rows to replay too, or the whole dataset if the run keeps only recent rows and has lost it.
        target: The target that is demand, if the run has several.
        out: A .csv, .parquet, .json, .xlsx or .html file to write the table to.
        plot: A .png file to write both curves to.
        force: Whether to overwrite an existing `out` or `plot`.
        runs_dir: The directory in which `run` is resolved.
    Returns:
        One row per policy and parameter. `attrs` has `comparisons`, `notices`, `without_forecast` and `without_stock`.
    """
    output_paths = validate_output_paths(out, plot, force, has_page=True)
    result = compute_simulation(Run.open(run, runs_dir), stock, data, target)
    write_simulation(result, *output_paths)
    comparisons = list(map(asdict, result.comparisons))
    result.policies.attrs.update(asdict(result.unmatched), comparisons=comparisons, notices=result.notices)
    return result.policies


@dataclass(frozen=True)
class RunReplay:
    """A replay, and the rows of the run that it was built from."""

    replay: Replay
    panel: Panel
    products: Products
    starts: np.ndarray
    stops: np.ndarray
    """The first and the exclusive last replayed row, shape [series]."""
    notices: list[str]


def prepare_replay(run: Run, stock: DataLike | None, data: DataLike | None, target: str | None) -> RunReplay:
    """Forecast from every review in the unseen rows of `run`. The parameters are those of `simulate`."""
    experiment = run.experiment
    target_index = find_demand_target(experiment, target)
    if stock is None and get_stock_defaults(experiment.inventory)["lead_time"] is None:
        remedy = "Pass a file with a column lead_time as --stock, or train with `inventory: {lead_time: 2}`."
        raise InputError("The run has no lead time to replay.", code="missing_lead_time", remedy=remedy)
    is_complete = run.record.holds_all_rows and data is None
    dataset = load_stored_dataset(run) if is_complete else load_full_history(run, data, MergeOptions())
    panel = dataset.model_panel
    stock_table = None if stock is None else read_stock_table(stock, dataset.schema, panel.ids, needs_on_hand=False)
    starts, stops = find_replay_ranges(panel, _find_unseen_rows(run, dataset), experiment.gap)
    series = np.flatnonzero((stops > starts) & get_bottom_level_mask(panel))
    if not len(series):
        source = run.record.source
        raise InputError(
            f"{run.path} has no test rows: its model has learnt from every row.",
            code="no_test_rows",
            remedy=f"Replay the run that it came from, {source}." if source else "Train with split.test above 0.",
        )
    products = match_products(stock_table, panel, series, experiment)
    first_origins = Origins(products.series, starts[products.series] - 1 - experiment.gap)
    predictor, notices = ensure_error_paths(load_predictor(run), panel, first_origins, run.record.unseen_from)
    replay = build_replay(predictor, panel, products, starts, stops, target_index)
    if experiment.censored:
        flat_rows = panel.get_flat_rows(Origins.from_ranges(starts, stops))
        is_replayed = panel.repeat_per_row(np.isin(np.arange(len(panel.ids)), products.series))
        if step_count := int((flag_censored_rows(panel, experiment.censored) & is_replayed)[flat_rows].sum()):
            notices.append(f"The demand of {format_count(step_count, 'step')} with a stock-out is an estimate.")
    if np.ptp(periods := products.parameters.protection_period):
        notices.append(
            f"The steps of cover are those of a product whose lead time plus review period is {periods.min()}. "
            "Any other product gets its further steps in addition."
        )
    stock_notices = stock_table.notices if stock_table else []
    return RunReplay(replay, panel, products, starts, stops, [*dataset.notices, *stock_notices, *notices])


def _find_unseen_rows(run: Run, dataset: Dataset) -> np.ndarray:
    """Return each series' first row that the model of `run` was neither fitted nor selected on."""
    panel = dataset.model_panel
    rows = run.record.unseen_from - panel.start_positions
    if run.record.kind not in ("train", "tune") or run.record.data_hash != dataset.panel.data_hash:
        return np.asarray(rows)
    # Series that end at different times are split at different times.
    return np.asarray(np.minimum(rows, make_fold(panel, run.experiment)[0].val_end))


def compute_simulation(run: Run, stock: DataLike | None, data: DataLike | None, target: str | None) -> SimulationResult:
    """Replay both policies. The parameters are those of `simulate`."""
    prepared = prepare_replay(run, stock, data, target)
    panel, series, unmatched = prepared.panel, prepared.products.series, prepared.products.unmatched
    start = (panel.start_positions + prepared.starts)[series].min()
    end = (panel.start_positions + prepared.stops)[series].max() - 1
    return SimulationResult(
        *evaluate_policies(prepared.replay),
        len(series),
        panel.timeline.format_position(start),
        panel.timeline.format_position(end),
        get_cover_window(panel.timeline),
        unmatched,
        [*prepared.notices, *unmatched.format_notices()],
    )


def write_simulation(result: SimulationResult, out: Path | None, plot: Path | None) -> None:
    """Write the table of `result` to `out` and its curves to `plot`. A path that is None is skipped."""
    if out and out.suffix.lower() == ".html":
        from forecaster.reporting.html.inventory_pages import render_simulation_page

        write_text(out, render_simulation_page(result))
    elif out:
        write_forecast_output(ForecastOutput(result.policies, result.policies, [], []), out)
    if plot:
        from forecaster.reporting.charts.inventory import build_tradeoff_chart
        from forecaster.reporting.charts.matplotlib_renderer import write_png

        write_png([build_tradeoff_chart(result)], plot)
