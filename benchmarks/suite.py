"""The suite of published tasks, run through the CLI, optionally with the peer tools.

MASE, the quantile loss and coverage come from the suite's own `score.py`.
"""

import runpy

import numpy as np
import pandas as pd

from benchmarks.accuracy import iter_task_results
from benchmarks.running import print_header, print_row


def compute_scores(forecasts, data, task):
    """Return the suite's scores, and the RMSSE of `forecast` relative to seasonal naive, which evaluates the mean."""
    suite = runpy.run_path(str(data.with_name("score.py")))
    table = suite["read_data"](data)
    rows = suite["scored_rows"](table, task).merge(forecasts, on=suite["KEYS"])
    row_indices = table.set_index(["series", "time"]).assign(row_index=table.index)["row_index"]
    target_rows, origin_rows = (
        row_indices[pd.MultiIndex.from_frame(rows[["series", name]])].to_numpy() for name in ("time", "origin")
    )
    naive = (
        table.groupby("series")["y"]
        .ffill()
        .to_numpy()[target_rows + (origin_rows - target_rows) // task["season"] * task["season"]]
    )
    squared_errors = pd.DataFrame({"own": rows["y"] - rows["forecast"], "naive": rows["y"] - naive}) ** 2
    scale = (table.groupby("series")["y"].diff()[~table.index.isin(target_rows)] ** 2).groupby(table["series"]).mean()
    rmsse = np.sqrt(squared_errors.groupby(rows["series"]).mean().div(scale[scale > 0], axis=0)).mean()
    return suite["score"](table, task, forecasts) | {"rmsse": rmsse["own"] / rmsse["naive"]}


def main():
    results = []
    print_header("Model", "Task", "MASE", "Loss", "Relative RMSSE", "80% covers", "Seconds")
    for candidate, name, task, scores in iter_task_results("suite", __doc__, compute_scores):
        print_row(
            candidate,
            name,
            f"{scores['mase']:.3f}",
            f"{scores['loss']:.4f}",
            scores["rmsse"],
            f"{scores['cover']:.0%}",
            round(scores["seconds"]),
        )
        published = task["published"]
        relative = {metric: scores[metric] / value for metric, value in published["seasonal_naive"].items()}
        results.append({"model": candidate, "has_chronos": "chronos_2" in published} | scores | relative)
    print_header(
        "Model", "Relative MASE", "Loss", "RMSSE", "MASE where Chronos-2 is published", "Loss there", "Seconds"
    )
    for candidate, model_results in pd.DataFrame(results).groupby("model", sort=False):
        logs = np.log(model_results[["mase", "loss", "rmsse"]])
        means = np.exp([*logs.mean(), *logs[model_results["has_chronos"]].mean()[:2]])
        print_row(candidate, *(f"{mean:.3f}" for mean in means), round(model_results["seconds"].sum()))


if __name__ == "__main__":
    main()
