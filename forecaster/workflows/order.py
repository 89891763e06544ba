"""Turn a forecast and a stock file into order quantities."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from forecaster.config.schema import Experiment
from forecaster.core.forecast import Forecast, SplitForecast
from forecaster.core.labels import restore_column_types
from forecaster.core.panel import Panel
from forecaster.errors import InputError
from forecaster.files import write_text
from forecaster.ingestion.sources.files import DataLike
from forecaster.ingestion.stock_table import read_stock_table
from forecaster.inventory.policies import compute_order_quantities
from forecaster.inventory.results import OrderResult
from forecaster.pipeline.stock_matching import Products, find_demand_target, match_products
from forecaster.pipeline.temporal_aggregation import sum_leading_steps
from forecaster.reporting.writers.forecast_files import ForecastOutput, write_forecast_output
from forecaster.scoring.tables import build_forecast_table
from forecaster.workflows.load import Forecaster, Prediction, load
from forecaster.workflows.predict import validate_output_paths


def order(
    run: str | os.PathLike[str],
    stock: DataLike,
    *,
    data: DataLike | None = None,
    future: DataLike | None = None,
    target: str | None = None,
    accept: bool = False,
    merge: str | None = None,
    as_of: object = None,
    out: str | Path | None = None,
    force: bool = False,
    runs_dir: str | Path = "runs",
) -> pd.DataFrame:
    """Compute how much of each product to order now.

    Args:
        run: A run directory, or "latest".
        stock: A table of the id columns and `on_hand`, and any of `on_order`, `lead_time`, `review_period`,
            `service_level`, `pack_size` and `min_order`.
        data: New or corrected rows, merged with the run's rows for this call only.
        future: Values of the future covariates.
        target: The target that is demand, if the run has several.
        accept: Whether to accept new rows that look like an error of the export.
        merge: "upsert", "append" or "replace_range", for `data`. Default: the run's `merge` setting.
        as_of: The last time that `data` covers. Default: its latest.
        out: A .csv, .parquet, .json, .xlsx or .html file to write the table to.
        force: Whether to overwrite an existing `out`.
        runs_dir: The directory in which `run` is resolved.
    Returns:
        One row per product. `attrs` has `notices`, and the ids `without_forecast` and `without_stock`.
    """
    output_path, _ = validate_output_paths(out, None, force, has_page=True)
    model = load(run, runs_dir=runs_dir)
    prediction = model.compute_prediction(data, future, None, None, accept, merge, as_of, needs_sums=True)
    result = compute_orders(model, prediction, stock, target)
    write_orders(result, output_path)
    result.typed_table.attrs.update(asdict(result.unmatched), notices=result.notices)
    return result.typed_table


def compute_orders(model: Forecaster, prediction: Prediction, stock: DataLike, target: str | None) -> OrderResult:
    """Compute the orders for `stock` from `prediction`, which `model` has made with `needs_sums`."""
    experiment = model.run.experiment
    target_index = find_demand_target(experiment, target)
    if len(prediction.scenarios) > 1:
        problem = f"--future has {len(prediction.scenarios)} scenarios, and an order needs one."
        raise InputError(problem, code="invalid_option", remedy="Keep the rows of the scenario that you plan.")
    ((panel, split_forecast),) = prediction.scenarios.values()
    stock_table = read_stock_table(stock, model.schema, panel.ids, needs_on_hand=True)
    series = split_forecast.origins.series
    products = match_products(stock_table, panel, series, experiment)
    product_forecast = split_forecast[np.isin(series, products.series)]
    table, typed_table = _build_order_tables(panel, product_forecast, products, experiment, target_index)
    notices = [*prediction.notices, *stock_table.notices, *products.unmatched.format_notices()]
    return OrderResult(table, typed_table, products.unmatched, notices)


def _build_order_tables(
    panel: Panel, split_forecast: SplitForecast, products: Products, experiment: Experiment, target: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the order table as text and with types. Its columns follow the calculation from left to right."""
    origins, forecast = split_forecast.origins, split_forecast.forecast
    assert forecast.errors
    parameters = products.parameters.with_whole_units(forecast.errors.is_integer[:, target])
    demand = sum_leading_steps(forecast, parameters.protection_period, parameters.service_level[:, None])
    assert demand.quantiles is not None
    expected_demand, order_up_to = demand.points[:, 0, target], demand.quantiles[:, 0, target, 0]
    columns = {
        "lead_time": parameters.lead_time,
        "review_period": parameters.review_period,
        "service_level": parameters.service_level,
        "expected_demand": expected_demand,
        "safety_stock": order_up_to - expected_demand,
        "order_up_to": order_up_to,
        "on_hand": parameters.on_hand,
        "on_order": parameters.on_order,
        "min_order": parameters.min_order,
        "pack_size": parameters.pack_size,
        "order_quantity": compute_order_quantities(order_up_to, parameters.on_hand + parameters.on_order, parameters),
    }
    # The forecast table supplies the id columns, with the types that they have in the dataset.
    points = demand.points[..., [target]]
    labels = build_forecast_table(panel, SplitForecast(origins, Forecast(points), points), experiment)
    id_columns = [name for name in labels.loc[:, "forecast":] if name in experiment.key_columns]
    for name, lead in (("start", 1), ("end", parameters.protection_period)):
        labels[name] = panel.format_times(replace(origins, rows=origins.rows + experiment.gap + lead))
    label_columns = list(dict.fromkeys(["series", *id_columns, "start", "end"]))
    text_table, typed_table = (
        frame[label_columns].assign(**columns) for frame in (labels, restore_column_types(labels, panel))
    )
    return text_table, typed_table


def write_orders(result: OrderResult, path: Path | None) -> None:
    """Write the table of `result` to `path`, unless that is None."""
    if path and path.suffix.lower() == ".html":
        from forecaster.reporting.html.inventory_pages import render_order_page

        write_text(path, render_order_page(result))
    elif path:
        write_forecast_output(ForecastOutput(result.table, result.typed_table, ["start", "end"], []), path)
