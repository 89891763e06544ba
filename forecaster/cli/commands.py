"""The commands and their arguments. Each command imports its dependencies lazily, to keep startup fast."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import forecaster
from forecaster.cli.app import (
    DEFAULT_RUNS_DIRECTORY,
    AcceptOption,
    AsOfOption,
    ClusterOption,
    ConfigArgument,
    DataOption,
    ForceOption,
    JobsOption,
    JsonOption,
    MergeOption,
    ResumeOption,
    RunsDirectoryOption,
    SettingsOption,
    VerboseOption,
    app,
)
from forecaster.errors import ForecasterError, InputError


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("forecaster"))
        raise typer.Exit


@app.callback()
def define_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def init(
    data: Annotated[Path, Argument(metavar="DATA", help="A text, Excel, Parquet or JSON file, or a directory.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. Default: the data's name, as .yaml.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to forecast. Default: inferred.")] = None,
    series: Annotated[
        list[str] | None, Option(metavar="COLUMN", help='An id column; repeat it for several, or give "" for none.')
    ] = None,
    horizon: Annotated[int | None, Option(metavar="N", help="Steps to forecast. Default: about a season.")] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a starter config for a data file."""
    import shlex

    from forecaster.cli.terminal import print_json, print_stdout

    path = forecaster.init(data, out, target=target, series=series, horizon=horizon, force=force)
    if as_json:
        return print_json({"config": str(path)})
    print_stdout(path.read_text(encoding="utf-8"))
    print_stdout(f"Wrote {path}. Check its target, then run: forecast train {shlex.quote(str(path))}")


@app.command()
def check(
    config: Annotated[Path, Argument(metavar="CONFIG")],
    settings: SettingsOption = None,
    data: DataOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a config's data is read and split."""
    from forecaster.cli.terminal import format_labeled_lines, print_json, print_stdout

    result = forecaster.check(config, data, overrides=settings or ())
    if as_json:
        return print_json(vars(result))
    print_stdout("\n".join([*format_labeled_lines(result.facts), *(f"{'':<11}{window}" for window in result.windows)]))
    print_stdout(
        "\n".join(f"Note: {notice}" for notice in result.notices) or "Nothing looks suspicious.",
        "yellow" if result.notices else "",
    )


def _call_with_listener(workflow: Callable[..., Any], listener: Any, *arguments: Any, **options: Any) -> Any:
    """Call `workflow` and close `listener`. On Ctrl-C, print the resume commands and exit with code 130."""
    from forecaster.cli.terminal import print_stderr

    try:
        return workflow(*arguments, listener=listener, **options)
    except KeyboardInterrupt as interrupt:
        listener.close()
        print_stderr(
            "\n".join(["Interrupted. The work so far is saved; to finish it, run:", *interrupt.args])
            if interrupt.args
            else "Interrupted."
        )
        raise typer.Exit(130) from None
    finally:
        listener.close()


def _run_workflow(workflow: Callable[..., Any], as_json: bool, verbose: bool, *arguments: Any, **options: Any) -> None:
    from forecaster.cli.progress import TerminalListener
    from forecaster.cli.results import build_run_document
    from forecaster.cli.terminal import print_json

    result = _call_with_listener(workflow, TerminalListener(as_json, verbose), *arguments, **options)
    documents = [build_run_document(run) for run in (result if isinstance(result, list) else [result])]
    if as_json:
        print_json(documents[0] if len(documents) == 1 else {"runs": documents})


def _run_grid_search(as_json: bool, *arguments: Any, **options: Any) -> None:
    from forecaster.cli.grid import GridSearchListener, print_grid_search_result

    try:
        runs = _call_with_listener(forecaster.train_many, GridSearchListener(as_json), *arguments, **options)
    except ForecasterError as error:
        if not error.runs:
            raise
        print_grid_search_result(error.runs, as_json, error)
        raise typer.Exit(error.exit_code) from None
    print_grid_search_result(runs, as_json)


def _require_exactly_one(**arguments: object) -> None:
    """Raise `InputError` unless exactly one value is set. An uppercase keyword names a positional argument."""
    if sum(map(bool, arguments.values())) != 1:
        raise InputError(
            f"Give exactly one of: {', '.join(name if name.isupper() else f'--{name} RUN' for name in arguments)}."
        )


def _reject_config_changes(*changes: object) -> None:
    if any(changes):
        raise InputError(
            "--set, --grid and --seeds do not apply to an existing run. To change it, train its config.yaml."
        )


@app.command()
def train(
    configs: Annotated[
        list[Path] | None, Argument(metavar="CONFIG...", help="YAML configs.", show_default=False)
    ] = None,
    settings: SettingsOption = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE,VALUE", help="Train with each value, and compare. Repeat it for every combination."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Train each config with this many seeds.")] = 1,
    resume: ResumeOption = None,
    final: Annotated[str | None, Option(metavar="RUN", help="Refit a chosen run on every row.")] = None,
    accept: AcceptOption = False,
    merge: MergeOption = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
    runs_dir: Annotated[Path | None, Option(metavar="DIR", help="The runs directory. Default: runs.")] = None,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train models, and score them against baselines."""
    _require_exactly_one(CONFIG=configs, resume=resume, final=final)
    execution_options = {"runs_dir": runs_dir or DEFAULT_RUNS_DIRECTORY, "jobs": jobs, "cluster": cluster}
    if configs:
        # For a config, these options are its settings.
        options = {"accept": accept, "merge": merge, "as_of": as_of}
        settings = [*(settings or ()), *(f"{name}={value}" for name, value in options.items() if value)]
    if configs and grid:
        return _run_grid_search(
            as_json, configs, data, overrides=settings or (), grid=grid, seeds=seeds, **execution_options
        )
    if configs:
        return _run_workflow(
            forecaster.train_many,
            as_json,
            verbose,
            configs,
            data,
            overrides=settings or (),
            seeds=seeds,
            **execution_options,
        )
    _reject_config_changes(settings, grid, seeds != 1)
    if resume:
        return _run_workflow(forecaster.resume, as_json, verbose, resume, data, **execution_options)
    _run_workflow(
        forecaster.train_final,
        as_json,
        verbose,
        final,
        data,
        accept=accept,
        merge=merge,
        as_of=as_of,
        runs_dir=runs_dir,
    )


def _register_evaluation_command(name: str, summary: str) -> None:
    """Register the command `name`, which calls the API function of that name."""

    @app.command(name, help=summary)
    def run_evaluation(
        config: ConfigArgument = None,
        settings: SettingsOption = None,
        resume: ResumeOption = None,
        data: DataOption = None,
        runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
        jobs: JobsOption = 1,
        cluster: ClusterOption = None,
        verbose: VerboseOption = False,
        as_json: JsonOption = False,
    ) -> None:
        _require_exactly_one(CONFIG=config, resume=resume)
        execution_options = {"runs_dir": runs_dir, "jobs": jobs, "cluster": cluster}
        if config:
            return _run_workflow(
                getattr(forecaster, name), as_json, verbose, config, data, overrides=settings or (), **execution_options
            )
        _reject_config_changes(settings)
        _run_workflow(forecaster.resume, as_json, verbose, resume, data, **execution_options)


@app.command()
def predict(
    positional_run: Annotated[str | None, Argument(metavar="[RUN]", hidden=True)] = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="A run directory, or latest.")] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="Newer rows to forecast from.")] = None,
    future: Annotated[Path | None, Option(metavar="FILE", help="The values of the future covariates.")] = None,
    origin: Annotated[str | None, Option(metavar="TIME", help="Forecast from an earlier time, and plot it.")] = None,
    horizon: Annotated[
        int | None, Option(metavar="N", help="Steps to forecast; recursive past the trained horizon.")
    ] = None,
    totals: Annotated[
        bool, Option("--totals", help="Give the sums that `totals` names, instead of the steps.")
    ] = False,
    wide: Annotated[bool, Option("--wide", help="Put the times across the columns.")] = False,
    by: Annotated[str | None, Option(metavar="PERIOD", help="Give sums by week, month, quarter or year.")] = None,
    value: Annotated[
        str | None, Option(metavar="COLUMN", help="With --by, multiply each step by this covariate, such as a price.")
    ] = None,
    step_label: Annotated[
        str | None, Option(metavar="start|end", help="With --by, whether a week's date is its first or last day.")
    ] = None,
    rolling: Annotated[
        bool, Option("--rolling", help="Forecast each row of --data from the rows before it, and flag anomalies.")
    ] = False,
    accept: AcceptOption = False,
    merge: MergeOption = None,
    as_of: AsOfOption = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a .csv, .parquet, .json or .xlsx file, not to stdout.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Write a PNG here. With --origin, default: in the run.")
    ] = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Forecast with a finished run."""
    from forecaster.cli.terminal import print_dataframe, print_json, print_stderr
    from forecaster.config.merge_options import MergeOptions
    from forecaster.storage import write_csv
    from forecaster.workflows.predict import (
        build_prediction_output,
        compute_requested_prediction,
        make_period_request,
        validate_output_paths,
        write_prediction,
    )

    if not (run := run or positional_run):
        raise InputError("Name the run to forecast with, as in: forecast predict --run latest")
    out, plot = validate_output_paths(out, plot, force)
    model = forecaster.load(run, runs_dir=runs_dir)
    if run == "latest":
        print_stderr(f"Run {model.run.path}")
    request = make_period_request(model, by, value, step_label, totals)
    options = MergeOptions(merge, as_of, accept)
    prediction = compute_requested_prediction(model, data, future, origin, horizon, options, request, rolling)
    output = build_prediction_output(prediction, totals, wide)
    write_prediction(prediction, output, out, plot)
    if origin and not plot:
        plot_name = f"origin-{prediction.table['origin'].iloc[0]}-{prediction.table['step'].max()}-steps"
        try:
            write_prediction(prediction, output, None, plot := model.run.get_plot_path(plot_name))
        except OSError as error:
            plot = None
            print_stderr(f"No plot was written into the run: {error.strerror}. Name another path with --plot.")
    if as_json:
        tables = {"forecast": prediction.table, "totals": prediction.totals}
        tables = {"forecast": prediction.periods} if request else tables
        rows = {name: table.to_dict("records") for name, table in tables.items() if table is not None}
        print_json({"run": str(model.run.path), **rows, "notices": prediction.notices})
    elif not out and sys.stdout.isatty():
        print_dataframe(output.text_frame)
    elif not out:
        write_csv(output.text_frame, sys.stdout.buffer)
    for line in [*prediction.notices, *(f"Wrote {path}" for path in (out, plot) if path)]:
        print_stderr(line)


@app.command()
def compare(
    runs: Annotated[
        list[str] | None, Argument(metavar="RUN...", help="Runs, and other tools' forecasts as CSV. Default: all runs.")
    ] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="The metric to rank by, such as mae or sql.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a .csv, .json or .html file, or a .md or .tex table.")
    ] = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Rank runs, and test their differences for significance."""
    from forecaster.cli.results import print_comparison
    from forecaster.cli.terminal import print_json, print_stderr
    from forecaster.reporting.tables.leaderboard_documents import build_comparison_document
    from forecaster.workflows.compare import make_comparison

    comparison = make_comparison(runs or [str(runs_dir)], metric, runs_dir, out, force)
    for line in comparison.notices + ([f"Wrote {out}"] if out else []):
        print_stderr(line)
    if as_json:
        return print_json(build_comparison_document(comparison))
    print_comparison(comparison)


_register_evaluation_command("backtest", "Score a config on several rolling folds.")
_register_evaluation_command("tune", "Search for the best settings, on validation rows.")


@app.command()
def models(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Explain this model's options.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models and their options."""
    from forecaster.cli.terminal import print_json, print_models
    from forecaster.errors import suggest_choice
    from forecaster.workflows.models import describe_models

    descriptions = describe_models()
    selected_models = [model for model in descriptions if name is None or model["name"] == name.lower()]
    if not selected_models:
        raise InputError(
            f'There is no model "{name}". {suggest_choice(name, [model["name"] for model in descriptions])}'
        )
    return print_json({"models": selected_models}) if as_json else print_models(selected_models)


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from forecaster.cli.terminal import print_json
    from forecaster.config.json_schema import build_json_schema

    print_json(build_json_schema())
