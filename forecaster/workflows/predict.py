"""Forecast once with a finished run, and write the result."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from forecaster.config.merge_options import MergeOptions
from forecaster.errors import InputError
from forecaster.files import validate_output_path
from forecaster.ingestion.sources.files import DataLike
from forecaster.pipeline.calendar_periods import PeriodRequest, build_period_table
from forecaster.reporting.writers.forecast_files import (
    OUTPUT_WRITERS,
    ForecastOutput,
    build_long_output,
    build_wide_output,
    write_forecast_output,
)
from forecaster.workflows.load import Forecaster, Prediction, concat_scenario_tables, load
from forecaster.workflows.rolling import compute_rolling_prediction


def predict(
    run: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    future: DataLike | None = None,
    origin: object = None,
    horizon: int | None = None,
    totals: bool = False,
    wide: bool = False,
    by: str | None = None,
    value: str | None = None,
    step_label: str | None = None,
    rolling: bool = False,
    accept: bool = False,
    merge: str | None = None,
    as_of: object = None,
    out: str | Path | None = None,
    plot: str | Path | None = None,
    force: bool = False,
    runs_dir: str | Path = "runs",
) -> pd.DataFrame:
    """Forecast past the end of the run's data, or of newer `data`, or from an earlier `origin`.

    Args:
        run: A run directory, or "latest".
        data: New or corrected rows, merged with the run's rows for this call only.
        future: Values of the future covariates, optionally for several scenarios.
        origin: The time to forecast from. Default: the end of each series.
        horizon: The number of steps. Steps past the trained horizon are forecast recursively.
        totals: Whether to return the sums named by the `totals` setting instead of single steps.
        wide: Whether to return one column per time.
        by: "week", "month", "quarter" or "year", to return sums by calendar period instead of single steps.
        value: With `by`, a future or static covariate that multiplies each step, such as a price.
        step_label: With `by`, whether a week's date is its "start" or its "end". Default: the run's setting.
        rolling: Whether to forecast each row of `data` from the rows before it, with `actual` and `is_anomaly`.
        merge: "upsert", "append" or "replace_range", for these rows. Default: the run's `merge` setting.
        as_of: The last time that the new rows cover. Default: their latest.
        accept: Whether to accept new rows that look like an error of the export.
        out: A .csv, .parquet, .json or .xlsx file to write the table to.
        plot: A .png file to write a chart to.
        force: Whether to overwrite an existing `out` or `plot`.
        runs_dir: The directory in which `run` is resolved.
    Returns:
        The forecast table, with notices in `attrs["notices"]`.
    """
    output_paths = validate_output_paths(out, plot, force)
    model = load(run, runs_dir=runs_dir)
    request = make_period_request(model, by, value, step_label, totals)
    merge_options = MergeOptions(merge, as_of, accept)
    prediction = compute_requested_prediction(model, data, future, origin, horizon, merge_options, request, rolling)
    output = build_prediction_output(prediction, totals, wide)
    write_prediction(prediction, output, *output_paths)
    output.typed_frame.attrs["notices"] = prediction.notices
    return output.typed_frame


def compute_requested_prediction(
    model: Forecaster,
    data: DataLike | None,
    future: DataLike | None,
    origin: object,
    horizon: int | None,
    options: MergeOptions,
    request: PeriodRequest | None,
    rolling: bool,
) -> Prediction:
    """Return the rolling forecast of `data` if `rolling` is true, or else the forecast with the sums of `request`."""
    if rolling:
        other_options = {"future": future, "origin": origin, "horizon": horizon, "by": request}
        return compute_rolling_prediction(model, data, options, other_options)
    needs_sums = requires_error_paths(model, request)
    prediction = model.compute_prediction(
        data, future, origin, horizon, options.accept, options.merge, options.as_of, needs_sums
    )
    return add_period_table(model, prediction, request)


def validate_output_paths(
    out: str | Path | None, plot: str | Path | None, force: bool, has_page: bool = False
) -> tuple[Path | None, Path | None]:
    """Return `out` and `plot` as validated paths. Call it before forecasting, so that a bad path wastes no work.

    With `has_page`, `out` may also be an HTML file.
    """
    table_path = validate_output_path(out, force, (*OUTPUT_WRITERS, *[".html"] * has_page)) if out else None
    plot_path = validate_output_path(plot, force, (".png",)) if plot else None
    return table_path, plot_path


def make_period_request(
    model: Forecaster, by: str | None, value: str | None, step_label: str | None, totals: bool
) -> PeriodRequest | None:
    """Validate these arguments of `predict` against `model`. Return None without `by`."""
    if by is None and (value or step_label):
        problem = "--value and --step-label describe sums by period."
        raise InputError(problem, code="invalid_option", remedy="Add the period, as in --by month.")
    if by is None:
        return None
    if totals:
        raise InputError("--by and --totals ask for different sums.", code="invalid_option", remedy="Leave out one.")
    request = PeriodRequest(by.lower(), value, step_label)
    request.validate(model.run.panel, model.run.experiment)
    return request


def requires_error_paths(model: Forecaster, request: PeriodRequest | None) -> bool:
    """Whether `request` needs past errors: for quantiles, or to derive means from a model that gives only medians."""
    experiment = model.run.experiment
    return request is not None and bool(experiment.quantiles or not experiment.needs_mean)


def add_period_table(model: Forecaster, prediction: Prediction, request: PeriodRequest | None) -> Prediction:
    """Return `prediction` with the sums of `request` as its `periods`. Without a request it is unchanged."""
    if request is None:
        return prediction
    tables, notices = {}, [*prediction.notices]
    for name, (panel, split_forecast) in prediction.scenarios.items():
        tables[name], period_notices = build_period_table(panel, split_forecast, model.run.experiment, request)
        notices += period_notices
    periods = tables[""] if "" in tables else concat_scenario_tables(tables)
    return replace(prediction, periods=periods, notices=list(dict.fromkeys(notices)))


def build_prediction_output(prediction: Prediction, totals: bool, wide: bool) -> ForecastOutput:
    """Format the sums by period, or else the per-step or `totals` table, in long or `wide` layout."""
    if "actual" in prediction.table and (totals or wide):
        raise InputError(
            "--rolling has neither totals nor a wide layout.", code="invalid_option", remedy="Leave out one."
        )
    if prediction.periods is not None:
        table = prediction.periods
        if wide:
            return build_wide_output(table.rename(columns={"start": "time"}), prediction.panel)
        return build_long_output(table, prediction.panel)
    if totals and wide:
        raise InputError(
            "--wide needs a column per time, but a total spans several times. Leave out --wide or --totals."
        )
    return (build_wide_output if wide else build_long_output)(prediction.select_table(totals), prediction.panel)


def write_prediction(prediction: Prediction, output: ForecastOutput, out: Path | None, plot: Path | None) -> None:
    """Write `output` to `out` and a chart of `prediction` to `plot`. A path that is None is skipped."""
    if out:
        write_forecast_output(output, out)
    if plot:
        from forecaster.reporting.charts.builders import build_forecast_charts
        from forecaster.reporting.charts.matplotlib_renderer import write_png

        write_png(build_forecast_charts(prediction.panel, prediction.table, prediction.rolling_table), plot)
