"""Measures how often validation rejects valid new rows. Usage: python -m benchmarks.refusals DATA

Each task's test rows are validated against the rows before them, one origin at a time: by window, and by single step.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import yaml

from benchmarks.running import print_header, print_row
from forecaster import InputError
from forecaster.ingestion.panel_builder import extract_steps
from forecaster.ingestion.validation import Batch, Extremes, validate_rows
from forecaster.jobs.planning import make_plan


def iter_validation_outcomes(plan, test_length, stride):
    panel = plan.panel
    schema = plan.dataset.schema
    coverage = plan.dataset.source_rows.coverage
    for remaining_steps in range(test_length, 0, -stride):
        cutoff = panel.observed_lengths - remaining_steps
        stored = panel.slice_rows(0, cutoff).select_series(cutoff > 0)
        new_panel = panel.slice_rows(cutoff, cutoff + stride).select_series(cutoff > 0)
        stored_steps, steps = (extract_steps(part, schema, coverage) for part in (stored, new_panel))
        extreme_values = {
            name: dict.fromkeys(map(float, (np.fmin.reduce(values), np.fmax.reduce(values))), "")
            for name, values in steps.columns.items()
            if isinstance(values, np.ndarray)
        }
        try:
            validate_rows(Batch("test rows", schema, steps, None, Extremes(extreme_values), {}), stored, stored_steps)
            yield "passed"
        except InputError as error:
            print(error, file=sys.stderr)
            yield "refused"


if __name__ == "__main__":
    suite_directory = Path(sys.argv[1]).absolute() / "suite"
    total = Counter()
    print_header("Task", "Origins", "Refused")
    for name, task in yaml.safe_load((suite_directory / "tasks.yaml").read_text()).items():
        config = {"dataset": str(suite_directory / f"{name}.csv.gz"), "target": "y", "time": "time", "series": "series"}
        covariates = {kind: task[kind] for kind in ("future", "past", "static", "categorical") if kind in task}
        plan = make_plan(config | {"covariates": covariates, "model": "naive"})
        test_length = task["horizon"] * task["windows"]
        counts = Counter(
            [
                *iter_validation_outcomes(plan, test_length, task["horizon"]),
                *iter_validation_outcomes(plan, test_length, 1),
            ]
        )
        total += counts
        print_row(name, counts.total(), counts["refused"])
    print_row("All", total.total(), total["refused"])
