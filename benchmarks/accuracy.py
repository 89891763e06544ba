"""The accuracy suite, run through the CLI, optionally with the peer tools.

Scores are computed here from each tool's forecasts, with none of the package's own code.
"""

import argparse
import json
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.running import (
    FORECAST_EXECUTABLE,
    PROJECT_ROOT,
    get_or_measure,
    get_peer_python,
    print_header,
    print_row,
    run_training,
    time_process,
)

QUANTILE_LEVELS = [step / 10 for step in range(1, 10)]
PEERS = {"autogluon": "autogluon", "autogluon+pretrained": "autogluon", "neuralforecast": "neural"}


def run_forecasts(candidate, data, task, temp_directory, seed):
    """Return the test forecasts and the process's wall time. `candidate` may be a `forecast` executable's path."""
    if candidate in PEERS:
        output_path = Path(tempfile.mkdtemp(dir=temp_directory)) / "forecasts.csv"
        script = PROJECT_ROOT / "benchmarks/peers/accuracy_job.py"
        seconds = time_process(
            get_peer_python(PEERS[candidate]), script, candidate, data, json.dumps(task), output_path
        ).seconds
        return pd.read_csv(output_path, parse_dates=["time", "origin"], dtype={"series": str}), seconds
    config = {
        "dataset": data,
        "target": "y",
        "time": "time",
        "series": "series",
        "covariates": {kind: task[kind] for kind in ("future", "past", "static", "categorical") if kind in task},
        "horizon": task["horizon"],
        "quantiles": QUANTILE_LEVELS,
        "split": {"test": task["horizon"] * task["windows"]},
    }
    # In the suite of published tasks, the season is used only by the metric.
    config |= {} if "published" in task else {"season": task["season"]}
    program = candidate if "/" in candidate.partition("=")[0] else FORECAST_EXECUTABLE
    if candidate not in ("auto", program):
        config["model"] = candidate
    if candidate.startswith("auto+pretrained"):
        config["model"] = {"type": "auto", "pretrained": candidate.partition("=")[2] or True}
    if candidate.endswith("+float32"):
        config |= {"model": candidate.removesuffix("+float32"), "training": {"precision": "float32"}}
    result, run = run_training(
        temp_directory, config, *([] if seed is None else ["--set", f"seed={seed}"]), program=program
    )
    table = pd.read_csv(run / "predictions.csv", parse_dates=["time", "origin"], dtype={"series": str})
    return table[table["split"] == "test"], result.seconds


def compute_scores(forecasts, data, task):
    table = pd.read_csv(data, parse_dates=["time"], dtype={"series": str})
    is_test = table.groupby("series").cumcount(ascending=False) < task["horizon"] * task["windows"]
    history = table[~is_test]
    scale = history.groupby("series")["y"].diff(task["season"]).abs().groupby(history["series"]).mean()
    rows = table[is_test].dropna(subset="y").merge(forecasts, on=["series", "time"], how="left", validate="1:1")
    assert rows["forecast"].notna().all(), "some test rows have no forecast"
    residuals = rows[["y"]].to_numpy() - rows[[f"q{level}" for level in QUANTILE_LEVELS]].to_numpy()
    pinball = np.maximum(residuals * QUANTILE_LEVELS, residuals * (np.array(QUANTILE_LEVELS) - 1)).mean(axis=1)
    errors = pd.DataFrame({"mase": (rows["y"] - rows["q0.5"]).abs(), "sql": 2 * pinball})
    scores = errors.groupby(rows["series"]).mean().div(scale, axis=0).mean().to_dict()
    return scores | {"coverage": float(rows["y"].between(rows["q0.1"], rows["q0.9"]).mean())}


def measure_candidate(candidate, data, task, seed, score):
    with tempfile.TemporaryDirectory() as temp_directory:
        forecasts, seconds = run_forecasts(candidate, data, task, temp_directory, seed)
    return score(forecasts, data, task) | {"seconds": seconds}


def iter_task_results(name, description, score):
    """Yield (candidate, task name, task, scores) for each task and candidate named on the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=f"the directory that holds {name}/tasks.yaml")
    candidates_help = (
        f"models, MODEL+float32, auto+pretrained[=NAME], {', '.join(PEERS)}, or the path of another forecast command"
    )
    parser.add_argument("candidates", nargs="*", default=["auto"], help=candidates_help)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seed", type=int, help="of our models; default: their own")
    parser.add_argument("--results", help="a file to append results to; tasks already in it are skipped")
    arguments = parser.parse_args()
    suite_directory = arguments.data.absolute() / name
    tasks = yaml.safe_load((suite_directory / "tasks.yaml").read_text())
    for task, candidate in product(arguments.tasks or tasks, arguments.candidates):
        measure = partial(
            measure_candidate, candidate, suite_directory / f"{task}.csv.gz", tasks[task], arguments.seed, score
        )
        yield (
            candidate,
            task,
            tasks[task],
            get_or_measure(arguments.results, (candidate, task, arguments.seed), measure),
        )


def main():
    results = []
    print_header("Model", "Task", "MASE", "SQL", "80% covers", "Seconds")
    for candidate, name, task, scores in iter_task_results("accuracy", __doc__, compute_scores):
        print_row(
            candidate,
            name,
            f"{scores['mase']:.3f}",
            f"{scores['sql']:.3f}",
            f"{scores['coverage']:.1%}",
            f"{scores['seconds']:.0f}",
        )
        relative = {metric: scores[metric] / value for metric, value in task["seasonal_naive"].items()}
        results.append({"model": candidate} | scores | relative)
    print_header("Model", "Relative MASE", "Relative SQL", "80% covers", "On average", "Seconds")
    for candidate, model_results in pd.DataFrame(results).groupby("model", sort=False):
        mase, sql = np.exp(np.log(model_results[["mase", "sql"]]).mean())
        coverage_range = f"{model_results['coverage'].min():.0%}–{model_results['coverage'].max():.0%}"
        print_row(
            candidate,
            f"{mase:.3f}",
            f"{sql:.3f}",
            coverage_range,
            f"{model_results['coverage'].mean():.1%}",
            f"{model_results['seconds'].sum():.0f}",
        )


if __name__ == "__main__":
    main()
