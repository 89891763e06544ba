"""The `order` and `simulate` commands."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import forecaster
from forecaster.cli.app import (
    DEFAULT_RUNS_DIRECTORY,
    AcceptOption,
    AsOfOption,
    ForceOption,
    JsonOption,
    MergeOption,
    RunOption,
    RunsDirectoryOption,
    app,
)

TargetOption = Annotated[str | None, Option(metavar="COLUMN", help="The target that is demand, if there are several.")]
TableOption = Annotated[Path | None, Option(metavar="FILE", help="Write a .csv, .parquet, .json, .xlsx or .html file.")]


@app.command()
def order(
    run: RunOption,
    stock: Annotated[Path, Option(metavar="FILE", help="The id columns, on_hand, and any ordering parameters.")],
    data: Annotated[Path | None, Option(metavar="FILE", help="Newer rows to forecast from.")] = None,
    future: Annotated[Path | None, Option(metavar="FILE", help="The values of the future covariates.")] = None,
    target: TargetOption = None,
    accept: AcceptOption = False,
    merge: MergeOption = None,
    as_of: AsOfOption = None,
    out: TableOption = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn a stock file into order quantities."""
    from forecaster.cli.terminal import MAX_DISPLAYED_ROWS, print_json, print_stderr, print_stdout
    from forecaster.reporting.tables.inventory import format_orders
    from forecaster.storage import write_csv
    from forecaster.workflows.order import compute_orders, write_orders
    from forecaster.workflows.predict import validate_output_paths

    out, _ = validate_output_paths(out, None, force, has_page=True)
    model = forecaster.load(run, runs_dir=runs_dir)
    if run == "latest":
        print_stderr(f"Run {model.run.path}")
    prediction = model.compute_prediction(data, future, None, None, accept, merge, as_of, needs_sums=True)
    result = compute_orders(model, prediction, stock, target)
    write_orders(result, out)
    if as_json:
        document = {"run": str(model.run.path), "orders": _convert_to_records(result.table)}
        print_json(document | asdict(result.unmatched) | {"notices": result.notices})
    elif not out and sys.stdout.isatty():
        print_stdout(format_orders(result, MAX_DISPLAYED_ROWS))
    elif not out:
        write_csv(result.table, sys.stdout.buffer)
    for line in [*result.notices, *[f"Wrote {out}"] * bool(out)]:
        print_stderr(line)


@app.command()
def simulate(
    run: RunOption,
    stock: Annotated[
        Path | None, Option(metavar="FILE", help="The products' ordering parameters. Default: the inventory setting.")
    ] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="Later rows to replay too.")] = None,
    target: TargetOption = None,
    out: TableOption = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Write the PNG here. Default: in the run.")] = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Replay ordering over the test rows, beside a rule of steps of cover."""
    from forecaster.cli.terminal import print_json, print_stderr, print_stdout, print_table, print_wrapped
    from forecaster.reporting.tables.inventory import build_policy_tables, summarize_simulation
    from forecaster.workflows.predict import validate_output_paths
    from forecaster.workflows.simulate import compute_simulation, write_simulation

    out, plot = validate_output_paths(out, plot, force, has_page=True)
    opened_run = forecaster.Run.open(run, runs_dir)
    if run == "latest":
        print_stderr(f"Run {opened_run.path}")
    result = compute_simulation(opened_run, stock, data, target)
    write_simulation(result, out, plot)
    if not plot:
        try:
            write_simulation(result, None, plot := opened_run.get_plot_path("simulation"))
        except OSError as error:
            plot = None
            print_stderr(f"No plot was written into the run: {error.strerror}. Name another path with --plot.")
    if as_json:
        document = {
            "run": str(opened_run.path),
            "policies": _convert_to_records(result.policies),
            "comparisons": list(map(asdict, result.comparisons)),
            "plot": plot,
        }
        print_json(document | asdict(result.unmatched) | {"notices": result.notices})
    else:
        for table in build_policy_tables(result):
            print_table(table)
        print_stdout()
        print_wrapped("\n".join(summarize_simulation(result)))
    for line in [*result.notices, *(f"Wrote {path}" for path in (out, plot) if path)]:
        print_stderr(line)


def _convert_to_records(table: Any) -> Any:
    """Return the rows of the DataFrame `table` as dictionaries, with None for NaN, which JSON lacks."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
