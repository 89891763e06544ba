"""The `report` command."""

from typing import Annotated

from typer import Argument, Option

import forecaster
from forecaster.cli.app import DEFAULT_RUNS_DIRECTORY, DataOption, JsonOption, RunsDirectoryOption, app


@app.command()
def report(
    run: Annotated[str, Argument(metavar="RUN", help="A run directory, or latest.")],
    series: Annotated[
        list[str] | None, Option(metavar="ID", help="Add a series that the page leaves out; repeat it for several.")
    ] = None,
    importance: Annotated[bool, Option("--importance", help="Add the permutation importance of the inputs.")] = False,
    data: DataOption = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    as_json: JsonOption = False,
) -> None:
    """Regenerate a run's report.html."""
    from forecaster.cli.terminal import print_dataframe, print_json, print_stdout

    path = forecaster.report(run, data, series=series or (), importance=importance, runs_dir=runs_dir)
    table = forecaster.Run(path.parent).read_table("importance")
    if as_json:
        return print_json({"run": str(path.parent), "report": str(path), "importance": table.to_dict("records")})
    if importance:
        print_dataframe(table)
    print_stdout(str(path))
