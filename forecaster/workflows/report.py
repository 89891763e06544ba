"""Regenerate a run's report, optionally with more series or the permutation importance of its inputs."""

import os
from collections.abc import Iterable
from pathlib import Path

from forecaster.diagnostics.importance import compute_permutation_importance
from forecaster.errors import InputError, suggest_choice, truncate_text
from forecaster.ingestion.sources.files import DataLike
from forecaster.reporting.charts.render_process import render_in_background
from forecaster.reporting.html.run_report import build_run_charts, write_report
from forecaster.runs.migrations import FORMAT_VERSION
from forecaster.runs.run import Run


def report(
    run: str | os.PathLike[str],
    data: DataLike | None = None,
    *,
    series: str | int | Iterable[str | int] = (),
    importance: bool = False,
    runs_dir: str | Path = "runs",
) -> Path:
    """Regenerate a run's report.html.

    Args:
        run: A run directory, or "latest".
        data: The full dataset. Needed only for `importance`, and only if the run stores just its recent rows.
        series: Ids, as in forecast.csv, to show in addition to the largest and the worst series.
        importance: Whether to compute the permutation importance of the inputs.
        runs_dir: The directory in which `run` is resolved.
    Returns:
        The path of the report.
    """
    stored_run = Run.open(run, runs_dir)
    requested_ids = list(map(str, series if isinstance(series, Iterable) and not isinstance(series, str) else [series]))
    stored_ids = dict.fromkeys(stored_run.panel.ids)
    if unknown_ids := [name for name in requested_ids if name not in stored_ids]:
        raise InputError(
            *(
                f'{stored_run.path} has no series "{truncate_text(name)}". {suggest_choice(name, stored_ids)}'
                for name in unknown_ids[:5]
            )
        )
    if importance:
        stored_run.write_table("importance", compute_permutation_importance(stored_run, data))
    with stored_run.translate_read_errors("a file that the report shows"):
        # The page embeds the run's plots, and those of earlier formats show only the first step of each forecast.
        charts = build_run_charts(stored_run) if stored_run.record.format_version < FORMAT_VERSION else {}
        with render_in_background(charts) as wait_for_plots:
            write_report(stored_run, requested_ids, wait_for_plots)
    return stored_run.report_path
