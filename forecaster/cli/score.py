"""The `score` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from forecaster.cli.app import (
    DEFAULT_RUNS_DIRECTORY,
    AcceptOption,
    AsOfOption,
    ForceOption,
    JsonOption,
    MergeOption,
    RunsDirectoryOption,
    app,
)

MAX_DISPLAYED_GROUPS = 14
"""Two weeks of daily steps or origins. --out has all groups."""


@app.command()
def score(
    forecasts: Annotated[
        list[str], Argument(metavar="FORECASTS...", help="Runs, and forecast files of any tool.", show_default=False)
    ],
    data: Annotated[Path, Option(metavar="FILE", help="The actual values.", show_default=False)],
    metric: Annotated[str | None, Option(metavar="NAME", help="The metric to rank by, such as mae or sql.")] = None,
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Without a run: the target column. Default: inferred.")
    ] = None,
    series: Annotated[
        list[str] | None, Option(metavar="COLUMN", help='Likewise, an id column; repeat it for several, or give "".')
    ] = None,
    time: Annotated[list[str] | None, Option(metavar="COLUMN", help="Likewise, the time column.")] = None,
    origin: Annotated[
        str | None, Option(metavar="TIME", help="For files without an origin column: the last time that was known.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write a .csv, .md, .json or .html file.")] = None,
    accept: AcceptOption = False,
    merge: MergeOption = None,
    as_of: AsOfOption = None,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score published forecasts against actual values."""
    from forecaster.cli.results import print_comparison
    from forecaster.cli.terminal import print_json, print_stderr, print_table
    from forecaster.config.merge_options import MergeOptions
    from forecaster.reporting.tables.leaderboard import build_detail_tables
    from forecaster.reporting.tables.leaderboard_documents import build_score_document
    from forecaster.workflows.score import ColumnSelection, score_forecasts

    columns: dict[str, ColumnSelection] = {"target": target or None, "series": series or None, "time": time or None}
    comparison = score_forecasts(
        forecasts, data, metric, columns, runs_dir, out, force, MergeOptions(merge, as_of, accept), origin
    )
    for line in comparison.notices + ([f"Wrote {out}"] if out else []):
        print_stderr(line)
    if as_json:
        return print_json(build_score_document(comparison))
    for table in build_detail_tables(comparison.leaderboards[0], MAX_DISPLAYED_GROUPS):
        print_table(table)
    print_comparison(comparison)
