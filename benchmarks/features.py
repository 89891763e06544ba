"""Times each feature against a reference. Usage: python -m benchmarks.features [--cpu] [SECTION...]

Sections: demand, files, output, operating. The reference is the same job without the feature, or pandas on the same
file. Growth is the large input's time in Python over the small one's; the large input has 50 times the series.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import forecaster
from benchmarks.running import FORECAST_EXECUTABLE, print_header, print_row, time_process, write_config

SMALL_SERIES_COUNT = 20
LARGE_SERIES_COUNT = 1000
DAYS = 400
HORIZON = 28
TASK = {"target": "y", "time": "date", "series": "id", "horizon": HORIZON, "quantiles": [0.1, 0.5, 0.9]}


@dataclass(eq=False)
class ForecasterCall:
    """A call of a package function, which can also run as a CLI command."""

    name: str
    input_path: Path
    options: dict = field(default_factory=dict)

    def build_options(self, temp_directory):
        """Return the options with a new runs directory, so that no call reuses an earlier result."""
        return self.options | (
            {"runs_dir": tempfile.mkdtemp(dir=temp_directory)} if self.name in ("train", "update") else {}
        )

    def run_command(self, temp_directory):
        arguments = [FORECAST_EXECUTABLE, self.name, *(["--run"] if self.name == "update" else []), self.input_path]
        for name, value in self.build_options(temp_directory).items():
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
        return time_process(*arguments)

    def run_python(self, temp_directory):
        return getattr(forecaster, self.name)(self.input_path, **self.build_options(temp_directory))


@dataclass(eq=False)
class PandasCall:
    code: str

    def run_command(self, temp_directory):
        return time_process(sys.executable, "-c", f"import pandas as pd; {self.code}")

    def run_python(self, temp_directory):
        exec(self.code, {"pd": pd})


def generate_sales(series_count, days=DAYS):
    """Generate daily counts, from low to high volume, with weekly seasonality and promotions."""
    rng = np.random.default_rng(series_count)
    item = np.repeat(np.arange(series_count), days)
    day = np.tile(np.arange(days), series_count)
    promotion = rng.random(series_count * days) < 0.1
    rates = rng.lognormal(0, 1, series_count)[item] * (1 + 0.3 * np.sin(2 * np.pi * day / 7)) * (1 + promotion)
    return pd.DataFrame(
        {
            "id": np.array([f"item{index}" for index in range(series_count)])[item],
            "date": pd.date_range("2023-01-02", periods=days).astype(str)[day],
            "y": rng.negative_binomial(3, 3 / (3 + rates)),
            "promotion": promotion.astype(int),
            "heat": rng.normal(15, 5, series_count * days).round(1),
            "group": np.array([f"group{index}" for index in range(series_count // 10 + 1)])[item // 10],
            "region": np.array(list("NESW"))[item % 4],
        }
    )


def write_csv(temp_directory, table, name):
    table.to_csv(path := Path(temp_directory) / name, index=False)
    return path


def build_call(temp_directory, name, dataset, **settings):
    return ForecasterCall(name, write_config(temp_directory, TASK | {"dataset": dataset, "model": "linear"} | settings))


def iter_demand_cases(temp_directory, series_count):
    def build_train_call(dataset, **settings):
        return build_call(temp_directory, "train", dataset, **settings)

    table = generate_sales(series_count)
    full_path = write_csv(temp_directory, table, "sales.csv")
    series_bucket = table.index // DAYS % 10
    day = table.index % DAYS
    default_call = build_train_call(full_path)
    naive_call = build_train_call(full_path, model="naive")
    yield "Means", default_call, "point: median", build_train_call(full_path, point="median")
    nonzero_path = write_csv(temp_directory, table[table["y"] > 0], "sold.csv")
    yield "Absent rows", build_train_call(nonzero_path, absent="zero"), "Rows of 0", default_call
    yield "Bounds", build_train_call(full_path, bounds=[0, 50]), "Without", default_call
    yield "Totals", build_train_call(full_path, totals=[7, 14, 28]), "Without", default_call
    yield "Hierarchy", build_train_call(full_path, hierarchy=[["group"], ["region"]]), "Without", default_call
    ragged = table[~((series_bucket < 2) & (day < DAYS - 9) | (series_bucket == 2) & (day > 200))]
    yield (
        "New and closed series",
        build_train_call(write_csv(temp_directory, ragged, "ragged.csv")),
        "Whole series",
        default_call,
    )
    yield "Holidays", build_train_call(full_path, covariates={"holidays": "US"}), "Without", default_call
    for model in ("ses", "croston"):
        yield model, build_train_call(full_path, model=model), "naive", naive_call


def iter_file_cases(temp_directory, series_count):
    def build_check_case(name, path, reader, **settings):
        check = build_call(temp_directory, "check", path, **settings)
        return f"check, {name}", check, "pandas reads it", PandasCall(reader.format(repr(str(path))))

    table = generate_sales(series_count)[["id", "date", "y"]]
    directory = Path(temp_directory)
    yield build_check_case("long CSV", write_csv(temp_directory, table, "long.csv"), "pd.read_csv({})")
    wide = table.pivot(index="id", columns="date", values="y").reset_index()
    yield build_check_case(
        "wide CSV", write_csv(temp_directory, wide, "wide.csv"), "pd.read_csv({}).melt('id')", time=None
    )
    workbook_code = "pd.read_excel({}, engine='calamine')"
    wide.iloc[:, :101].to_excel(path := directory / "wide.xlsx", index=False)
    yield build_check_case("wide workbook", path, workbook_code + ".melt('id')", time=None, horizon=7)
    table[table.index % DAYS < 60].astype({"date": "datetime64[s]"}).to_excel(
        path := directory / "long.xlsx", index=False
    )
    yield build_check_case("long workbook", path, workbook_code, horizon=7)
    table.to_json(path := directory / "long.json", orient="records")
    yield build_check_case("JSON", path, "pd.read_json({})")
    table.to_json(path := directory / "long.jsonl", orient="records", lines=True)
    yield build_check_case("JSON lines", path, "pd.read_json({}, lines=True)")
    yield build_check_case("zip", write_csv(temp_directory, table, "long.zip"), "pd.read_csv({})")
    (path := directory / "daily").mkdir()
    for date, rows in table.groupby("date"):
        write_csv(path, rows, f"{date}.csv")
    concat_code = "import glob; pd.concat(map(pd.read_csv, glob.glob({} + '/*')))"
    yield build_check_case("a file for each day", path, concat_code)
    transactions = table.loc[table.index.repeat(table["y"])].assign(y=1)
    seconds = np.random.default_rng(0).integers(0, 86400, len(transactions)).astype("timedelta64[s]")
    transactions["date"] = pd.to_datetime(transactions["date"]) + seconds
    aggregation_code = "t = pd.read_csv({}, parse_dates=['date']); t.groupby(['id', t.date.dt.floor('D')]).y.sum()"
    path = write_csv(temp_directory, transactions.sort_values("date"), "lines.csv")
    yield build_check_case("order lines", path, aggregation_code, aggregate="sum", frequency="D")
    init_call = ForecasterCall("init", path, {"out": directory / "new.yaml", "force": True})
    yield "init, order lines", init_call, "pandas reads it", PandasCall(aggregation_code.format(repr(str(path))))


def iter_output_cases(temp_directory, series_count):
    run = (
        build_call(temp_directory, "train", write_csv(temp_directory, generate_sales(series_count), "sales.csv"))
        .run_python(temp_directory)
        .path
    )

    def build_predict_call(name, **options):
        return ForecasterCall("predict", run, {"out": Path(temp_directory) / name, "force": True} | options)

    csv_call = build_predict_call("out.csv")
    for suffix in ("parquet", "json", "xlsx"):
        yield f"predict to .{suffix}", build_predict_call(f"out.{suffix}"), "To .csv", csv_call
    yield "predict --wide", build_predict_call("wide.csv", wide=True), "Long", csv_call
    copy_code = f"pd.read_csv({str(run / 'forecast.csv')!r}).to_excel({temp_directory + '/copy.xlsx'!r})"
    yield "predict to .xlsx", build_predict_call("out.xlsx"), "pandas writes it", PandasCall(copy_code)


def iter_operation_cases(temp_directory, series_count):
    table = generate_sales(series_count, DAYS + HORIZON)
    day = table.index % (DAYS + HORIZON)
    future_path = write_csv(temp_directory, table.assign(y=table["y"].where(day < DAYS)), "known.csv")
    covariates = {"future": ["promotion", "heat"]}
    covariate_call = build_call(temp_directory, "train", future_path, covariates=covariates)
    history_path = write_csv(temp_directory, table[day < DAYS], "old.csv")
    default_call = build_call(temp_directory, "train", history_path)
    yield "Covariates, with effects", covariate_call, "Without", default_call

    # Each week, every series gets a forecast of the next five.
    dates = pd.to_datetime(table["date"])
    weeks = pd.to_timedelta(day % 7 + 1, "D")
    vintages = pd.concat(
        table[["id", "date"]].assign(heat=table["heat"] + age, at=dates - weeks - pd.Timedelta(weeks=age))
        for age in range(5)
    )
    issued = {"issued": {"dataset": str(write_csv(temp_directory, vintages, "issues.csv")), "at": "at"}}
    yield (
        "Issued covariates",
        build_call(temp_directory, "train", future_path, covariates=covariates | issued),
        "As they came",
        covariate_call,
    )

    run = default_call.run_python(temp_directory).path
    new_rows_path = write_csv(temp_directory, table[day >= DAYS], "new.csv")
    predict_call = ForecasterCall(
        "predict", run, {"data": new_rows_path, "out": Path(temp_directory) / "out.csv", "force": True}
    )
    yield "update", ForecasterCall("update", run, {"data": new_rows_path}), "predict --data", predict_call
    file = Path(shutil.copy(run / "forecast.csv", temp_directory))
    full_path = write_csv(temp_directory, table[["id", "date", "y"]], "whole.csv")
    join_code = (
        f"t = pd.read_csv({str(file)!r}).merge(pd.read_csv({str(full_path)!r}), left_on=['series', 'time'], "
        "right_on=['id', 'date']); (t.forecast - t.y).abs().groupby(t.series).mean()"
    )
    join_call = PandasCall(join_code)
    yield "score, a run", ForecasterCall("score", run, {"data": new_rows_path}), "pandas joins them", join_call
    yield "score, a file", ForecasterCall("score", file, {"data": full_path}), "pandas joins them", join_call
    yield (
        "report, with effects",
        ForecasterCall("report", covariate_call.run_python(temp_directory).path),
        "Without",
        ForecasterCall("report", run),
    )


def get_cpu_seconds():
    return time.process_time() + os.times().children_user + os.times().children_system


def measure_section(section, clock):
    small_input_seconds = {}
    reference_columns = ("Its reference", "Ratio")
    print_header(
        "Work", "Series", "Reference", "Command, s", *reference_columns, "Python, s", *reference_columns, "Growth"
    )
    for series_count in (SMALL_SERIES_COUNT, LARGE_SERIES_COUNT):
        with tempfile.TemporaryDirectory() as temp_directory:

            @cache
            def measure_seconds(work, method, temp_directory=temp_directory, series_count=series_count):
                if method == "run_python" and series_count == SMALL_SERIES_COUNT:
                    work.run_python(temp_directory)  # Imports are not counted.
                start_time = clock()
                getattr(work, method)(temp_directory)
                return clock() - start_time

            for name, work, reference_name, reference in section(temp_directory, series_count):
                cells = []
                for method in ("run_command", "run_python"):
                    our_seconds = measure_seconds(work, method)
                    reference_seconds = measure_seconds(reference, method)
                    cells += [our_seconds, reference_seconds, our_seconds / reference_seconds]
                small_seconds = small_input_seconds.setdefault((name, reference_name), our_seconds)
                print_row(
                    name,
                    f"{series_count:,}",
                    reference_name,
                    *cells,
                    our_seconds / small_seconds if series_count == LARGE_SERIES_COUNT else "",
                )


if __name__ == "__main__":
    sections = {
        "demand": iter_demand_cases,
        "files": iter_file_cases,
        "output": iter_output_cases,
        "operating": iter_operation_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, as on a busy machine")
    arguments = parser.parse_args()
    for section_name in arguments.sections or sections:
        measure_section(sections[section_name], get_cpu_seconds if arguments.cpu else time.perf_counter)
