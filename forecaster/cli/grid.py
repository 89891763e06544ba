"""The output of a grid search: one line per run, and then their comparison."""

from collections.abc import Sequence
from typing import Any

from forecaster.cli.progress import TerminalListener
from forecaster.cli.results import build_run_document, print_comparison
from forecaster.cli.terminal import print_json, print_stderr, print_stdout
from forecaster.errors import ForecasterError, InputError
from forecaster.reporting.html.notebook import format_primary_score
from forecaster.reporting.tables.leaderboard_documents import build_comparison_document
from forecaster.runs.run import Run
from forecaster.workflows.compare import make_comparison


class GridSearchListener(TerminalListener):
    def on_run_start(self, run: Run) -> None:
        """Print the data summary only if it differs from the previous run's."""
        self.close()
        if not self.run or (run.record.data, run.record.notices) != (self.run.record.data, self.run.record.notices):
            return super().on_run_start(run)
        print_stderr(f"Run {run.path}", "bold")

    def on_run_end(self, run: Run) -> None:
        self.close()
        print_stderr(f"{'Scored':<11}{format_primary_score(run)}")
        notes = [f"Note: {notice}" for notice in run.record.notices if notice not in self.printed_notices]
        for line in [*notes, *run.record.findings]:
            print_stderr(f"{'':<11}{line}", "yellow")


def print_grid_search_result(runs: Sequence[Run], as_json: bool, failure: ForecasterError | None = None) -> None:
    document: dict[str, Any] = {"runs": list(map(build_run_document, runs))}
    try:
        comparison = make_comparison(runs, None, runs[0].path.parent, None, False)
    except InputError:
        print_stderr("The runs have no scores to compare. Give split.val or split.test some rows.", "yellow")
        if not as_json:
            print_stdout("\n".join(str(run.path) for run in runs))
    else:
        for notice in comparison.notices:
            print_stderr(notice)
        document["comparison"] = build_comparison_document(comparison)
        if not as_json:
            print_comparison(comparison)
    if failure:
        document["error"] = str(failure)
        print_stderr(str(failure), "red")
    if as_json:
        print_json(document)
