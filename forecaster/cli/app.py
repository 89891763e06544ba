"""The Typer app, and the options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Forecast time series from a CSV and a few lines of YAML. Start with: forecast init DATA",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ConfigArgument = Annotated[Path | None, Argument(metavar="CONFIG", help="A YAML config.", show_default=False)]
SettingsOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, by its dotted path.")
]
RunsDirectoryOption = Annotated[Path, Option(metavar="DIR", help="The runs directory.")]
JsonOption = Annotated[bool, Option("--json", help="Make stdout one JSON document.")]
VerboseOption = Annotated[bool, Option("--verbose", help="Print every metric, and the settings that the model chose.")]
ForceOption = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]
JobsOption = Annotated[int, Option(metavar="N", help="Run this many jobs at once, on local cores.")]
ClusterOption = Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")]
ResumeOption = Annotated[str | None, Option(metavar="RUN", help="Finish an interrupted run.")]
DataOption = Annotated[Path | None, Option(metavar="FILE", help="Use this file instead of the config's dataset.")]
DEFAULT_RUNS_DIRECTORY = Path("runs")
RunOption = Annotated[str, Option("--run", metavar="RUN", help="A run directory, or latest.")]
AcceptOption = Annotated[bool, Option("--accept", help="Accept new rows that look like an error of the export.")]
MergeOption = Annotated[
    str | None, Option(metavar="RULE", help="upsert, append or replace_range, for new rows. Default: the run's rule.")
]
AsOfOption = Annotated[str | None, Option(metavar="TIME", help="The last time that the new rows cover.")]
