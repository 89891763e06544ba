"""Browser tests of the pages of `compare`, `score`, `tune`, `backtest` and `serve`, against the runs' files."""

import json
import re
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import uvicorn

import forecaster
from forecaster.serving.app import build_app
from forecaster.serving.model_reloader import ModelReloader
from tests.helpers import SHOP_SETTINGS, make_shop_data
from tests.integration.page_helpers import SALES_CONFIG, get_selected_series, make_store_data

pytestmark = pytest.mark.external
DATA = make_store_data([f"Organic whole milk, one litre, from the {name} dairy" for name in ("north", "south", "west")])
WINDOW_LENGTHS = range(1, 11)


def locate_table(page, title_pattern):
    return page.get_by_role("group", name=re.compile(title_pattern))


def read_table(page, title_pattern):
    """Return the cells of a table as text, indexed by its row names."""
    header, *rows = (
        locate_table(page, title_pattern)
        .locator("tr")
        .evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")
    )
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def assert_cells_match(cells, expected):
    assert [float(cell.replace(",", "")) for cell in cells] == pytest.approx(list(expected), rel=1e-3)


def list_visible_cells(table, row_index):
    """Return the cells of a row that lie wholly inside the scrolling area of `table`, and that no other covers."""
    table.scroll_into_view_if_needed()
    return table.evaluate(
        """(area, index) => [...area.querySelectorAll("tr")[index].cells].filter((cell) => {
            const { left, right, top, bottom } = cell.getBoundingClientRect();
            return [left + 2, right - 2].every((x) => cell.contains(document.elementFromPoint(x, (top + bottom) / 2)));
        }).map((cell) => cell.textContent)""",
        row_index,
    )


def compute_series_rmsse(run):
    """Compute each series' test RMSSE from predictions.csv and the data."""
    rows = pd.read_csv(run.path / "predictions.csv").query("split == 'test'")
    history = DATA[DATA["date"] < rows["time"].min()]
    scale = (history.groupby("id")["y"].diff(7) ** 2).groupby(history["id"]).mean()
    return np.sqrt(((rows["forecast"] - rows["actual"]) ** 2).groupby(rows["series"]).mean() / scale)


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """The page of ten runs, and the runs by their expected label."""
    directory = tmp_path_factory.mktemp("comparison")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forecaster.reporting.charts.render_process._write_png_files", lambda _: None)
        runs = forecaster.train(SALES_CONFIG, DATA, grid={"n_steps": list(WINDOW_LENGTHS)}, runs_dir=directory)
    forecaster.compare(runs, out=directory / "compare.html")
    return directory / "compare.html", {f"linear n_steps={run.experiment.n_steps}": run for run in runs}


def test_ranking_labels_every_run_by_its_settings_above_the_baselines(comparison, open_page, width):
    path, runs = comparison
    page = open_page(path, width)
    scores = {label: run.metrics["test"]["rmsse"] for label, run in runs.items()}
    scores = dict(sorted(scores.items(), key=lambda item: item[1]))
    for name, baseline in next(iter(runs.values())).metrics["baselines"].items():
        scores[name.replace("_", " ")] = baseline["test"]["rmsse"]
    ranking = read_table(page, "10 runs on the same test rows")
    assert ranking.index.tolist() == list(scores)
    assert_cells_match(ranking["RMSSE"], scores.values())
    assert list_visible_cells(locate_table(page, "10 runs"), 1)[-1] == "best"
    assert read_table(page, "What each label")["Path"].to_dict() == {name: str(run.path) for name, run in runs.items()}
    terms = page.locator("dt").all_text_contents()
    assert {"RMSSE", "Skill", "From best", "tied", "baseline"} <= set(terms)


def test_table_of_series_has_a_column_for_every_run(comparison, open_page, width):
    path, runs = comparison
    table = read_table(open_page(path, width), "RMSSE by series")
    assert set(table.columns) == set(runs)
    for label, run in runs.items():
        assert_cells_match(table[label], compute_series_rmsse(run)[table.index])


def test_figures_name_their_run_and_a_chart_says_that_it_omits_runs(comparison, open_page, width):
    path, runs = comparison
    page = open_page(path, width)
    best_label = min(runs, key=lambda label: runs[label].metrics["test"]["rmsse"])
    assert f"80% interval of {best_label}" in page.inner_text(".main .legend")
    assert page.get_by_label("Error and bias of").input_value() == best_label
    series_scores = read_table(page, "Scores of this series")
    series = get_selected_series(page)
    assert_cells_match(series_scores["RMSSE"][list(runs)], [compute_series_rmsse(run)[series] for run in runs.values()])
    chart = page.locator("figure", has_text="Error by step, the best 8 of 10")
    assert chart.locator(".legend > span").all_text_contents()[-2:] == ["naive", "seasonal naive"]
    steps = read_table(page, "RMSSE by step")
    for label, run in runs.items():
        assert_cells_match(steps[label], [scores["rmsse"] for scores in run.metrics["test"]["by_step"].values()])


@pytest.fixture(scope="module")
def scorecard(tmp_path_factory):
    """The page that scores a run beside a planner's table with overrides, and that table with the actual values."""
    directory = tmp_path_factory.mktemp("scorecard")
    run = forecaster.train(SALES_CONFIG, DATA[DATA["date"] < "2021-05-10"], runs_dir=directory)
    table = pd.read_csv(run.path / "forecast.csv", parse_dates=["time"])[["series", "origin", "time", "forecast"]]
    table = table.assign(model=table["forecast"], forecast=table["forecast"] + 40)
    table["override"] = table["forecast"].where(table.index % 3 == 0) - 30
    table.drop(columns="model").to_csv(directory / "planner.csv", index=False)
    forecaster.score([run, directory / "planner.csv"], DATA, metric="mae", out=directory / "score.html")
    return directory / "score.html", table.merge(DATA, left_on=["series", "time"], right_on=["id", "date"])


def test_score_tables_show_the_second_forecast_and_keep_row_names_while_scrolling(scorecard, open_page, width):
    path, rows = scorecard
    page = open_page(path, width)
    final = rows["override"].fillna(rows["forecast"])
    points = {"linear": rows["model"], "planner.csv with overrides": final, "planner.csv": rows["forecast"]}
    series_table = read_table(page, "MAE by series")
    for label, values in points.items():
        errors = (values - rows["y"]).abs()
        assert_cells_match(series_table[label], errors.groupby(rows["series"]).mean()[series_table.index])
    assert_cells_match(series_table["Bias of linear"], (rows["model"] - rows["y"]).groupby(rows["series"]).mean())
    for title, row_name in [("All metrics", "MAE"), ("MAE by step", "1"), ("MAE by series", series_table.index[0])]:
        table = locate_table(page, title)
        assert list_visible_cells(table, 0)[1:3] == list(points)[:2]
        table.evaluate("area => area.scrollTo(area.scrollWidth, 0)")
        visible_cells = list_visible_cells(table, 1)
        assert (visible_cells[0], visible_cells[-1]) == (row_name, read_table(page, title).iloc[0, -1])


def test_scorecard_shows_the_value_that_overrides_added(scorecard, open_page, width):
    path, rows = scorecard
    overridden = rows.dropna(subset="override")
    before, after = ((overridden[name] - overridden["y"]).abs().mean() for name in ("forecast", "override"))
    cells = read_table(open_page(path, width), "before and after overrides").loc["Overridden"]
    assert_cells_match(cells[["Count", "Before", "After"]], [len(overridden), before, after])
    assert cells["Value added"] == f"{1 - after / before:+.0%}"


@pytest.fixture(scope="module")
def tuned_run(tmp_path_factory):
    space = {"n_steps": [3, 7, 14], "model.alpha": {"low": 0.01, "high": 10.0, "log": True}}
    config = SALES_CONFIG | {"tune": {"trials": 6, "space": space}}
    return forecaster.tune(config, DATA, runs_dir=tmp_path_factory.mktemp("runs"))


def test_tuning_report_shows_the_winner_the_space_and_every_trial(tuned_run, open_page, width):
    page = open_page(tuned_run.report_path, width)
    trials = pd.read_csv(tuned_run.path / "trials.csv").sort_values("value")
    settings = read_table(page, f"Best settings: trial {trials['trial'].iloc[0]},")
    assert_cells_match(settings["Best"], trials[["n_steps", "model.alpha"]].iloc[0])
    assert settings["Searched"].tolist() == ["one of 3, 7, 14", "from 0.01 to 10, on a log scale"]
    table = read_table(page, "6 trials, best first").reset_index()
    for heading, column in zip(table.columns, ["trial", "value", "n_steps", "model.alpha"], strict=True):
        assert_cells_match(table[heading], trials[column])


@pytest.fixture(scope="module")
def backtest_run(tmp_path_factory):
    config = SALES_CONFIG | {"backtest": {"folds": 3}}
    return forecaster.backtest(config, DATA, runs_dir=tmp_path_factory.mktemp("runs"))


def test_backtest_report_shows_the_baselines_by_fold(backtest_run, open_page, width):
    table = read_table(open_page(backtest_run.report_path, width), "RMSSE by fold")
    folds = json.loads((backtest_run.path / "metrics.json").read_text())["folds"]
    assert table.index.tolist() == [f"{fold['start']} to {fold['end']}" for fold in folds]
    assert_cells_match(table["linear"], [fold["rmsse"] for fold in folds])
    for name in ("naive", "seasonal_naive"):
        assert_cells_match(table[name.replace("_", " ")], [fold["baselines"][name]["rmsse"] for fold in folds])


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    data = make_shop_data(future_row_count=0)
    return forecaster.train(SHOP_SETTINGS | {"model": "linear"}, data, runs_dir=tmp_path_factory.mktemp("runs"))


def test_report_of_two_targets_has_no_error_in_mixed_units(shop_run, open_page, width):
    page = open_page(shop_run.report_path, width)
    assert {"MAE", "RMSE", "Bias"}.isdisjoint(read_table(page, "Test rows").index)
    scores = shop_run.metrics["test"]["by_target"]
    assert_cells_match(read_table(page, "By target")["MAE"][list(scores)], [item["mae"] for item in scores.values()])


@contextmanager
def start_server(run, token):
    """Serve `run` on a free loopback port in a thread, and yield its URL."""
    app = build_app(ModelReloader(str(run.path), run.path.parent, print), token)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        url = f"http://127.0.0.1:{server_socket.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([server_socket],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("token", [None, "secret"])
def test_api_page_needs_only_its_server_and_its_example_succeeds(shop_run, browser, width, token):
    with start_server(shop_run, token) as url, browser.new_page(viewport={"width": width, "height": 800}) as page:
        blocked_urls = []
        page.route(lambda other: not other.startswith(url), lambda route: blocked_urls.append(route.request.url))
        page.goto(f"{url}/docs")
        if token:
            page.get_by_label("Bearer token").fill("other")
            page.keyboard.press("Enter")
            page.get_by_text("That token is wrong").wait_for()
            assert shop_run.path.name not in page.content()
            page.get_by_label("Bearer token").fill(token)
            page.get_by_role("button", name="Authorize").click()
        page.get_by_text(f"Serves the run {shop_run.path.name}").wait_for()
        request = json.loads(page.get_by_label("Request body").input_value())
        page.get_by_role("button", name="Send").click()
        page.get_by_text("Status 200").wait_for()
        response = json.loads(page.inner_text("#response"))
        assert ("Authorization" in page.inner_text("#command"), blocked_urls) == (bool(token), [])
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expected = forecaster.predict(shop_run, pd.DataFrame(request["data"]), future=pd.DataFrame(request["future"]))
    assert set(request["data"][0]) == set(make_shop_data().columns)
    assert [row["forecast"] for row in response["forecast"]] == pytest.approx(expected["forecast"].tolist())
