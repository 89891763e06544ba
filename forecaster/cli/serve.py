"""The `serve` command."""

from typing import Annotated

from typer import Option

from forecaster.cli.app import DEFAULT_RUNS_DIRECTORY, RunOption, RunsDirectoryOption, app
from forecaster.errors import require_extra


@app.command()
def serve(
    run: RunOption,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token in FORECASTER_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port, or 0 for any free one.")] = 8000,
    runs_dir: RunsDirectoryOption = DEFAULT_RUNS_DIRECTORY,
) -> None:
    """Serve forecasts over HTTP."""
    require_extra("serve", "forecast serve")
    from forecaster.cli.terminal import print_stderr
    from forecaster.serving.server import run_server

    run_server(run, runs_dir, host, port, print_stderr)
