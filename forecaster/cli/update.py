"""The `update` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import forecaster
from forecaster.cli.app import AcceptOption, AsOfOption, JsonOption, MergeOption, RunOption, app
from forecaster.core.alerts import ALERT_KINDS
from forecaster.errors import InputError, format_count, suggest_choice

ALERT_EXIT_CODE = 3
ANY_KIND = "any"


@app.command()
def update(
    run: RunOption,
    data: Annotated[Path | None, Option(metavar="FILE", help="New or corrected rows.")] = None,
    future: Annotated[Path | None, Option(metavar="FILE", help="The values of the future covariates.")] = None,
    overrides: Annotated[
        Path | None, Option(metavar="FILE", help="A person's forecasts, with the columns series, time and forecast.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="KIND",
            help=f"Exit with 3 after an alert of this kind: {', '.join(ALERT_KINDS)}, or any. Repeat it for several.",
        ),
    ] = None,
    refit: Annotated[bool, Option("--refit", help="Also train again, on every row.")] = False,
    accept: AcceptOption = False,
    merge: MergeOption = None,
    as_of: AsOfOption = None,
    runs_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The runs directory. Default: the run's parent.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Merge new rows, score the last forecast, and write the next run."""
    from forecaster.cli.progress import TerminalListener
    from forecaster.cli.results import build_run_document
    from forecaster.cli.terminal import print_json, print_stderr, print_stdout
    from forecaster.diagnostics.alerts import summarize_alerts

    failing_kinds = _parse_alert_kinds(fail_on or [])
    listener = TerminalListener(as_json)
    try:
        updated_run = forecaster.update(
            run,
            data,
            future=future,
            overrides=overrides,
            refit=refit,
            accept=accept,
            merge=merge,
            as_of=as_of,
            runs_dir=runs_dir,
            listener=listener,
        )
    finally:
        listener.close()
    record = updated_run.record
    alerts = updated_run.alerts
    if as_json:
        print_json(build_run_document(updated_run) | {"account": record.account, "needs_refit": record.needs_refit})
    else:
        for notice in dict.fromkeys([*record.notices, *summarize_alerts(alerts)]):
            print_stderr(f"Note: {notice}", "yellow")
        print_stdout("\n".join([*record.account, f"Run {updated_run.path}"]))
    failure_count = int(alerts["kind"].isin(failing_kinds).sum())
    if not (has_forecast := len(updated_run.read_table("forecast"))) or failure_count:
        reason = (
            f"--fail-on matches {format_count(failure_count, 'alert')}" if has_forecast else "no series has a forecast"
        )
        print_stderr(f"The run is stored, but {reason}. See {updated_run.path / 'alerts.csv'}.", "red")
        raise Exit(ALERT_EXIT_CODE)


def _parse_alert_kinds(options: list[str]) -> list[str]:
    """Return the kinds that the values of --fail-on select. A value may list several, with commas."""
    kinds = [kind.strip().casefold() for option in options for kind in option.split(",")]
    for kind in kinds:
        if kind not in (choices := (*ALERT_KINDS, ANY_KIND)):
            problem = f'--fail-on is "{kind}", which is no kind of alert.'
            raise InputError(problem, code="invalid_option", value=kind, remedy=suggest_choice(kind, choices))
    return list(ALERT_KINDS) if ANY_KIND in kinds else kinds
