"""`update`, and the other commands that take new rows: `predict --data` and `train --final`."""

import errno
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster import InputError
from forecaster.core.panel import Panel
from forecaster.runs.data_chunks import merge_chunks, split_into_chunks
from tests.helpers import SHOP_SETTINGS, make_job, make_long_table, make_shop_data, make_weekly_series, mark_slow_except

pytestmark = pytest.mark.usefixtures("without_report")
NAIVE = {"target": "y", "model": "naive"}
LINEAR = {"target": "y", "model": "linear"}
DAILY_SUM = NAIVE | {"aggregate": "sum", "frequency": "D", "absent": "zero"}
DAY_AHEAD = LINEAR | {"gap": 12, "horizon": 24, "split": {"origin_at": "11:00"}}
PRICED = LINEAR | {"series": "id", "covariates": {"future": "price"}}


def write_rows(rows):
    rows.to_csv("new.csv", index=False)
    return "new.csv"


def make_order_lines(day_count):
    """Return three lines for each day from 2021-01-01, with the quantities 1, 2 and 4."""
    return pd.DataFrame(
        {"date": make_weekly_series(day_count)["date"].repeat(3).to_numpy(), "y": [1, 2, 4] * day_count}
    )


def make_priced_panel():
    """Return two series of 103 days with a price, and the day index of each row."""
    data = make_long_table(np.array([make_weekly_series(103, seed)["y"] for seed in range(2)])).assign(
        price=np.tile(np.arange(103) % 5, 2)
    )
    return data, data.groupby("id").cumcount()


def assert_history_is_missing(command, *arguments, **options):
    with pytest.raises(InputError) as error:
        command(*arguments, **options)
    assert error.value.code == "missing_history"


@pytest.fixture(params=["update", "predict"])
def forecast_new_rows(request, run_cli):
    """Return a function that passes rows to a command, and returns its first forecast or else its exit code."""

    def run_command(run, rows, *options):
        output_options = ["--out", "out.csv", "--force"] if request.param == "predict" else []
        result = run_cli(request.param, "--run", run.path, "--data", write_rows(rows), *options, *output_options)
        if result.code:
            return result.code
        table = pd.read_csv("out.csv" if output_options else forecaster.Run.open("latest").path / "forecast.csv")
        return tuple(table.loc[0, ["time", "forecast"]])

    return run_command


@pytest.fixture
def large_run(monkeypatch):
    """A run that stores only the last of its dataset's 890 rows."""
    monkeypatch.setattr("forecaster.jobs.recording.MAX_STORED_VALUES", 100)
    for directory in ("exports", "work", "shop"):
        Path(directory).mkdir()
    make_weekly_series(2000)[:890].to_csv("exports/old.csv", index=False)
    run = forecaster.train(LINEAR | {"dataset": "exports/old.csv"}, runs_dir="shop/runs")
    run = forecaster.Run.open(run.path.absolute())
    assert not run.record.holds_all_rows
    monkeypatch.chdir("work")
    return run


@pytest.mark.parametrize("command", [["update", "--run"], ["predict", "--run"], ["train", "--final"]])
def test_merge_summary_gives_the_counts_and_dates_of_the_changed_rows(run_cli, command):
    data = make_weekly_series(103)
    run = forecaster.train(NAIVE, data[:100])
    data.loc[96:97, "y"] += 1
    result = run_cli(*command, run.path, "--data", write_rows(data[95:].drop(index=98)), "--merge", "replace_range")
    assert result.code == 0, result.err
    output = " ".join((result.out + result.err).split())
    assert re.findall(r"(added|replaced|deleted) (\d+) rows? \((.*?)\)", output) == [
        ("added", "3", "2021-04-11 to 2021-04-13"),
        ("replaced", "2", "2021-04-07 to 2021-04-08"),
        ("deleted", "1", "2021-04-09"),
    ]


def test_merge_option_decides_an_overlap_without_a_key(forecast_new_rows):
    lines = make_order_lines(60)
    run = forecaster.train(DAILY_SUM, lines)
    rows = lines[-2:].assign(y=[3, 5])
    assert forecast_new_rows(run, rows) == 2
    assert forecast_new_rows(run, rows, "--merge", "upsert") == 2
    assert forecast_new_rows(run, rows, "--merge", "append") == ("2021-03-02", 15)
    assert forecast_new_rows(run, rows, "--merge", "replace_range") == ("2021-03-02", 8)


def test_merge_option_overrides_the_setting_for_one_update():
    lines = make_order_lines(60)
    run = forecaster.train(DAILY_SUM | {"merge": "append"}, lines)
    run = forecaster.update(run.path, lines[-2:], merge="replace_range")
    assert run.forecast["forecast"].item() == 6
    assert forecaster.update(run.path, lines[-2:].assign(y=5)).forecast["forecast"].item() == 16


def test_as_of_option_sets_the_end_of_the_new_rows(forecast_new_rows):
    lines = make_order_lines(63)
    run = forecaster.train(DAILY_SUM, lines[:180])
    assert forecast_new_rows(run, lines[180:]) == ("2021-03-05", 7)
    assert forecast_new_rows(run, lines[180:], "--as-of", "2021-03-06") == ("2021-03-07", 0)
    assert forecast_new_rows(run, lines[180:], "--as-of", "2021-03-03") == ("2021-03-04", 7)
    assert forecast_new_rows(run, lines[180:], "--as-of", "soon") == 2


@pytest.mark.parametrize("is_setting", [False, True])
def test_as_of_does_not_limit_later_updates(is_setting):
    lines = make_order_lines(66)
    run = forecaster.train(DAILY_SUM | ({"as_of": "2021-03-01"} if is_setting else {}), lines[:180])
    run = forecaster.update(run.path, lines[180:186], as_of="2021-03-04")
    assert forecaster.update(run.path, lines[189:]).panel.targets[60:, 0].tolist() == [7, 7, 0, 7, 7, 7]


def test_rows_without_times_need_the_merge_option(forecast_new_rows):
    data = make_weekly_series(130)[["y"]]
    run = forecaster.train(NAIVE | {"time": False}, data[:100])
    last_value = pytest.approx(data["y"][129])
    assert forecast_new_rows(run, data[100:]) == 2
    assert forecast_new_rows(run, data[100:], "--merge", "append") == (130, last_value)
    assert forecast_new_rows(run, data[100:], "--merge", "replace_range") == (30, last_value)


def test_appended_rows_without_times_are_scored():
    data = make_weekly_series(106)[["y"]]
    run = forecaster.train(NAIVE | {"time": False, "horizon": 3}, data[:100])
    for start in (100, 103):
        run = forecaster.update(run.path, data[start : start + 3], merge="append")
    assert run.panel.targets[:, 0].tolist() == data["y"].tolist()
    assert run.metrics["test"]["mae"] == pytest.approx((data["y"][103:] - data["y"][102]).abs().mean())


def test_export_without_values_is_reported(run_cli):
    run = forecaster.train(NAIVE, make_weekly_series(100))
    result = run_cli("update", "--run", run.path, "--data", write_rows(make_weekly_series(103)[100:].assign(y=np.nan)))
    assert "Every cell of y in new.csv is empty" in result.err


def test_score_matches_ids_in_any_unicode_normalization():
    data = make_long_table(np.arange(120.0).reshape(2, 60) + 100).replace({"id": {0: "K\u00f6ln", 1: "Lie\u0300ge"}})
    run = forecaster.train(NAIVE | {"series": "id"}, data[data["date"] < data["date"].max()])
    spellings = {"K\u00f6ln": "Ko\u0308ln", "Lie\u0300ge": "Li\u00e8ge"}
    table = run.forecast[["series", "time", "forecast"]].replace({"series": spellings})
    assert forecaster.score(table, data).attrs["rows"] == 2


def test_rows_before_split_train_stay_out_of_forecasts_and_refits():
    data = make_weekly_series(300).assign(y=np.repeat([500.0, 100.0], 150))
    run = forecaster.train(NAIVE | {"model": "mean", "split": {"train": "2021-05-31"}}, data)
    tables = [run.forecast, forecaster.predict(run), forecaster.train_final(run).forecast]
    assert [table["forecast"].item() for table in tables] == [100] * 3


def test_refit_of_a_large_run_reads_the_earlier_rows_from_its_dataset(large_run):
    data = make_weekly_series(2000)[:900]
    pd.testing.assert_frame_equal(*(forecaster.train_final(large_run, rows).forecast for rows in (data[890:], data)))
    data[800:].to_csv("../exports/old.csv", index=False)
    assert_history_is_missing(forecaster.update, large_run, data[890:], refit=True)


@pytest.mark.parametrize(
    "new_path",
    mark_slow_except(["../exports/renamed.csv", "data/2021/old.csv", "../shop/history.csv"], ["../shop/history.csv"]),
)
def test_refit_finds_a_moved_dataset_by_its_hash(large_run, new_path):
    data = make_weekly_series(2000)
    old_path, new_path = Path("../exports/old.csv"), Path(new_path)
    new_path.parent.mkdir(parents=True, exist_ok=True)
    old_path.rename(new_path)
    Path("../exports/same_size.csv").write_text(new_path.read_text().replace("5", "6", 40))
    data[880:895].to_csv(old_path, index=False)
    run = forecaster.update(forecaster.update(large_run, old_path), data[895:900], refit=True)
    assert run.panel.targets[:, 0] == pytest.approx(data["y"][:900])
    new_path.unlink()
    assert_history_is_missing(forecaster.train_final, large_run)


def test_refit_needs_the_rows_between_the_dataset_and_the_stored_rows(large_run):
    data = make_weekly_series(2000)
    run = forecaster.train_final(large_run, data[890:1990])
    assert_history_is_missing(forecaster.update, run, data[1990:], refit=True)
    assert forecaster.update(run, data[890:], refit=True).panel.targets[:, 0] == pytest.approx(data["y"])


def test_refit_recalibrates_on_the_newest_rows():
    values = np.random.default_rng(0).normal(0, 1, (20, 700))
    values[:, 150:] = values[:, 150:].cumsum(axis=1)
    data = make_long_table(1000 + values)
    is_new = data["date"] >= data["date"][150]
    run = forecaster.train(NAIVE | {"series": "id", "horizon": 9, "quantiles": [0.1, 0.9]}, data[~is_new])
    table = forecaster.train_final(run, data[is_new]).forecast
    widths = (table["q0.9"] - table["q0.1"]).groupby(table["step"]).mean()
    np.testing.assert_allclose(widths, 2 * 1.2816 * np.sqrt(widths.index), rtol=0.15)


@pytest.mark.parametrize(
    ("day", "last_hour", "hour_count"), [("07-14", 7, 24), ("07-14", 16, 24), ("03-28", 11, 23), ("10-31", 11, 25)]
)
def test_day_ahead_forecast_covers_the_next_local_day_wherever_the_feed_stops(day, last_hour, hour_count):
    start = pd.Timestamp(f"2021-{day}")
    times = pd.date_range(start - pd.Timedelta(days=40), start + pd.Timedelta(days=2), freq="h", tz="Europe/Berlin")
    expected = times[times.strftime("%m-%d") == day]
    times = times[times <= expected[0] - pd.Timedelta(hours=24 - last_hour)]
    data = pd.DataFrame({"time": times, "y": 50.0 + times.hour})
    run = forecaster.train(DAY_AHEAD, data[:-72])
    for table in (forecaster.predict(run, data[-80:]), forecaster.update(run, data[-80:]).forecast):
        assert (table["time"].tolist(), len(table)) == (expected.tolist(), hour_count)


def test_update_and_predict_give_the_same_notices_about_the_forecast_inputs():
    data = pd.DataFrame({"time": pd.date_range("2021-06-01", periods=24 * 33, freq="h"), "y": np.arange(24 * 33) % 24})
    run = forecaster.train(DAY_AHEAD, data[: 24 * 30])
    rows = data[24 * 30 : 24 * 32]
    for new_rows, notice in [
        (rows[:-15], "The rows stop at 2021-07-02 08:00"),
        (rows[:-8], "This period starts at 2021-07-03 00:00"),
        (rows[-13:-12], "Most of the latest values are missing"),
    ]:
        assert notice in " ".join(forecaster.predict(run, new_rows).attrs["notices"])
        assert notice in " ".join(forecaster.update(run, new_rows).record.notices)
    assert "This period" not in " ".join(forecaster.predict(run, rows, origin="2021-07-01 11:00").attrs["notices"])


def test_late_series_without_future_covariates_blocks_no_other():
    data, day = make_priced_panel()
    rows = data.assign(y=data["y"].mask(day == 102))[(day >= 100) & (data["id"] == 0)]
    run = forecaster.update(forecaster.train(PRICED, data[day < 100]), rows)
    assert run.forecast["id"].tolist() == [0]
    assert any("No forecast for 1 series" in notice for notice in run.record.notices)


def test_predict_skips_and_names_a_series_without_future_covariates():
    data, day = make_priced_panel()
    run = forecaster.train(PRICED | {"absent": "zero"}, data.assign(y=data["y"].mask(day == 100))[day <= 100])
    rows = data.assign(y=data["y"].mask(day == 102))[day >= 100]
    assert forecaster.predict(run, rows[rows["id"] == 0])["id"].tolist() == [0]
    # Series 1 gets a value for a day whose price is stored, so its row count does not change.
    rows = data.assign(y=data["y"].mask(day == 101))[(day == 100) | ((day == 101) & (data["id"] == 0))]
    table = forecaster.predict(run, rows)
    assert table["id"].tolist() == [0]
    assert 'No forecast for series "1": values of price are missing' in " ".join(table.attrs["notices"])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "lightgbm", "regression"])
def test_series_without_future_covariates_blocks_no_other_in_a_hierarchy(model):
    data, day = make_priced_panel()
    data["group"] = "a"
    settings = {"hierarchy": "group", "model": model}
    run = forecaster.train(PRICED | settings, data[day < 100])
    run = forecaster.update(run, data[day == 100], future=data[(day == 101) & (data["id"] == 0)].drop(columns="y"))
    assert run.forecast["series"].tolist() == ["total", "group=a", "0"]
    assert run.alerts[["series", "kind", "time"]].to_numpy().tolist() == [["1", "no_forecast", "2021-04-15"]]


def test_exit_code_is_3_without_any_forecast_or_with_an_alert_that_fail_on_names(run_cli):
    data, day = make_priced_panel()
    forecaster.train(PRICED, data[day < 100])
    result = run_cli("update", "--run", "latest", "--data", write_rows(data[day == 100]), "--json")
    assert (result.code, [alert["kind"] for alert in json.loads(result.out)["alerts"]]) == (3, ["no_forecast"] * 2)
    plan = data[(day == 101) & (data["id"] == 0)].drop(columns="y")
    for kinds, code in {"drift": 0, "drift,no_forecast": 3, "any": 3, "no-such-kind": 2}.items():
        assert run_cli("update", "--run", "latest", "--future", write_rows(plan), "--fail-on", kinds).code == code
    assert run_cli("update", "--run", "latest").code == 2
    latest = forecaster.Run.open("latest")
    assert latest.forecast[["id", "origin"]].to_numpy().tolist() == [[0, pd.Timestamp("2021-04-14")]]
    expected = forecaster.predict(latest, future=plan.assign(price=4))
    pd.testing.assert_frame_equal(
        forecaster.update(latest, future=plan.assign(price=4)).forecast, expected, check_dtype=False
    )


@pytest.mark.parametrize("row_count", [40, 90, 333])
def test_chunks_restore_the_panel(row_count):
    panel = make_job(make_shop_data(row_count), **SHOP_SETTINGS | {"split": {}}, model="naive").panel
    state, chunks = split_into_chunks(panel)
    assert Panel.from_state(merge_chunks(state, chunks.get)).data_hash == panel.data_hash


@pytest.mark.slow
def test_updates_share_their_data_keep_the_parent_unchanged_and_can_be_copied():
    def read_files(run):
        return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}

    data = make_weekly_series(20_000)
    runs = [forecaster.train(LINEAR, data[:-4])]
    original_files = read_files(runs[0])
    for row in range(-4, 0):
        runs.append(forecaster.update(runs[-1], data.iloc[[row]]))
    assert read_files(runs[0]) == original_files
    sizes_by_inode = {path.stat().st_ino: path.stat().st_size for run in runs[1:] for path in run.path.glob("data/*")}
    assert sum(sizes_by_inode.values()) < 1.2 * data["y"].nbytes
    assert forecaster.update(runs[-1], data[-2:]).path == forecaster.update(runs[-2], data[-1:]).path == runs[-1].path
    shutil.copytree(runs[-1].path, "copy")
    expected = runs[-1].forecast
    shutil.rmtree("runs")
    pd.testing.assert_frame_equal(forecaster.predict("copy"), expected, check_dtype=False)


def test_drift_sets_needs_refit_until_a_refit():
    steps = np.arange(500)
    data = make_weekly_series(500).assign(y=make_weekly_series(500)["y"] + (steps >= 200) * 8 * (steps % 3))
    run = forecaster.train(LINEAR | {"horizon": 7}, data[:186])
    run = forecaster.update(forecaster.update(run, data[186:193]), data[193:200])
    assert not run.record.needs_refit
    assert run.metrics["test"]["count"] == 7
    run = forecaster.update(run, data[200:490])
    assert run.record.needs_refit
    run = forecaster.update(forecaster.update(run, data[490:493], refit=True), data[493:])
    assert not run.record.needs_refit


@pytest.mark.parametrize("target", ["forecaster.runs.run.save_state", "forecaster.runs.run.write_csv"])
@pytest.mark.parametrize("error_number", mark_slow_except([errno.ENOSPC, errno.EACCES, errno.ENOENT], [errno.ENOSPC]))
@pytest.mark.parametrize("command", [["update", "--run"], ["train", "--final"]])
def test_write_error_is_not_reported_as_a_damaged_run(run_cli, monkeypatch, command, error_number, target):
    def raise_write_error(*_):
        raise OSError(error_number, os.strerror(error_number), "runs")

    run = forecaster.train(NAIVE, make_weekly_series(100))
    arguments = [*command, "latest", "--data", write_rows(make_weekly_series(103)[100:])]
    with monkeypatch.context() as patch:
        patch.setattr(target, raise_write_error)
        result = run_cli(*arguments)
    assert result.code == 1
    assert os.strerror(error_number) in " ".join(result.err.split()) and "damaged" not in result.err
    assert forecaster.Run.open("latest").path == run.path
    assert run_cli(*arguments).code == 0


@pytest.mark.slow
def test_thirty_daily_updates_give_the_forecast_of_the_whole_file(run_cli):
    data = make_long_table(np.array([make_weekly_series(230, seed)["y"] * (1 + seed) for seed in range(4)]))
    day = data.groupby("id").cumcount() - 200
    is_active = ((data["id"] != 3) | (day >= 10)) & ((data["id"] != 2) | (day < 0))
    data, day = data[is_active], day[is_active]
    first_run = forecaster.train(LINEAR | {"series": "id", "horizon": 7, "quantiles": [0.1, 0.9]}, data[day < 0])
    for today in range(30):
        rows = data[day == today]
        if today == 5:
            rows = rows[rows["id"] != 1]
        if today in (6, 15):
            rows = data[day.between(today - 3, today)]
        if today == 13:
            rows = rows.assign(y=rows["y"] * 1.2)
        result = run_cli("update", "--run", "latest", "--data", write_rows(rows), "--json")
        assert result.code == 0, result.err
    last_run = forecaster.Run.open(json.loads(result.out)["run"])
    assert sorted(set(last_run.forecast["id"])) == [0, 1, 3]
    pd.testing.assert_frame_equal(last_run.forecast, forecaster.predict(first_run, data), check_dtype=False)
