"""Browser tests of the controls, size and safety of the HTML pages, in Chromium."""

import re
import shutil
import subprocess
import tarfile
import threading
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.reporting.html.rendering import build_content_security_policy, render_page_preamble
from forecaster.storage import unescape_formula
from tests.helpers import (
    CLI_COMMAND,
    REPOSITORY_ROOT,
    SHOP_SETTINGS,
    make_long_table,
    make_shop_data,
    make_weekly_series,
)
from tests.integration.page_helpers import (
    PHONE_WIDTH,
    SALES_CONFIG,
    download_rows,
    get_listed_series,
    get_selected_series,
    make_store_data,
)

pytestmark = pytest.mark.external
MALICIOUS_NAMES = [
    "</script><script>window.ran = 1</script>",
    "<img src=x onerror='window.ran = 1'><meta http-equiv=refresh content=0>",
    "=cmd|' /c calc'!A0",
    '@"quoted", and; split',
    "__proto__",
    "{{ 7 * 7 }} $& <!--",
    "\u202e店 שלום",
    "W" * 400,
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = make_store_data(["apples", "bread", "Crème fraîche", "dates"])
    settings = {"hierarchy": ["group"], "totals": [7], "split": {"stride": 2}}
    return forecaster.train(SALES_CONFIG | settings, data, runs_dir=tmp_path_factory.mktemp("runs"))


def test_series_list_supports_search_sort_and_selection(run, open_page, width):
    page = open_page(run.report_path, width)
    assert get_selected_series(page) == "total"
    page.get_by_label("Level", exact=True).select_option("series")
    assert get_listed_series(page) == ["dates", "Crème fraîche", "apples", "bread"]
    for order in ("Error", "Bias", "Needs a look"):
        page.get_by_label("Sort by").select_option(label=order)
        assert (get_listed_series(page)[0], get_selected_series(page)) == ("bread", "bread")
    page.get_by_label("Search").fill("CREME")
    assert (get_listed_series(page), get_selected_series(page)) == (["Crème fraîche"], "Crème fraîche")
    page.get_by_label("Search").fill("g1")
    assert download_rows(page, "Download list")["series"].tolist() == ["bread", "dates"]
    page.get_by_label("Search").fill("nothing")
    assert "No series matches" in page.inner_text(".picker")
    page.locator(".card").get_by_role("link", name="bread").click()
    assert (get_selected_series(page), "too high" in page.inner_text(".detail .finding")) == ("bread", True)
    assert "day of the week" in page.inner_text(".effects")
    total = run.totals.set_index("series").loc["bread", "forecast"]
    assert f"Sum of the first 7 steps: {total:.4g}" in page.inner_text(".detail")


def test_download_contains_exactly_the_displayed_rows(run, open_page):
    page, columns = open_page(run.report_path), ["step", "forecast", "q0.1", "q0.9"]
    page.get_by_role("option", name="dates").click()
    page.get_by_role("button", name="All times").click()
    page.get_by_role("combobox", name="step").select_option("latest")
    scored_rows = run.predictions.query("series == 'dates' and split != 'train'")
    rows = download_rows(page)
    assert len(rows) == 147
    assert (
        rows[-7:][columns].to_numpy().tolist() == run.forecast.query("series == 'dates'")[columns].to_numpy().tolist()
    )
    assert rows["step"].dropna()[:-7].tolist() == scored_rows.groupby("time")["step"].min().tolist()
    origin = str(scored_rows["origin"].iloc[20].date())
    for label, option, row_mask in [
        ("step", "3", scored_rows["step"] == 3),
        ("Origin", origin, scored_rows["origin"] == origin),
    ]:
        page.get_by_role("combobox", name=label).select_option(option)
        rows = download_rows(page).query("split in ['val', 'test']")
        assert (
            rows[["actual", *columns]].to_numpy().tolist()
            == scored_rows[row_mask][["actual", *columns]].to_numpy().tolist()
        )
    page.get_by_text("Rows shown").click()
    page.wait_for_selector(".tall")
    assert page.locator(".tall tr").count() == 1 + 147


def test_drag_zooms_and_hover_shows_values(run, open_page):
    page = open_page(run.report_path)
    plot, unzoomed = page.locator(".main .plot"), download_rows(page)
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    last_row = run.forecast.query("series == 'total'").iloc[-1]
    assert plot.inner_text().count(f"{last_row['time']:%a %Y-%m-%d}\nforecast {last_row['forecast']:.5g}") == 1
    plot.drag_to(plot, source_position={"x": 200, "y": 50}, target_position={"x": 400, "y": 50})
    zoomed = download_rows(page)
    assert len(zoomed) == pytest.approx(len(unzoomed) * 200 / plot.bounding_box()["width"], abs=3)
    page.get_by_role("option", name="apples").click()
    assert download_rows(page)["time"].tolist() == zoomed["time"].tolist()
    plot.dblclick()
    assert len(download_rows(page)) == len(unzoomed)


def test_tap_shows_values(run, open_page):
    page = open_page(run.report_path, PHONE_WIDTH, has_touch=True, is_mobile=True)
    page.locator(".main .plot").tap()
    assert "actual" in page.inner_text(".main .tooltip")


def test_controls_are_operable_by_keyboard(run, open_page):
    page = open_page(run.report_path)

    def move_focus_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.ariaLabel ?? ''").startswith(name):
                return
        pytest.fail(f"Tab never reaches {name}")

    move_focus_to("Search")
    page.keyboard.type("es")
    move_focus_to("Series")
    page.keyboard.press("End")
    assert get_selected_series(page) == get_listed_series(page)[-1] == "apples"
    move_focus_to("Actual values")
    for key in ["ArrowLeft"] * 8 + ["+", "+"]:
        page.keyboard.press(key)
    assert f"2021-05-20\nactual {make_weekly_series(140)['y'].iloc[-1]:.4g}" in page.inner_text(".main .tooltip")
    page.keyboard.press("Shift+Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert len(pd.read_csv(download.value.path())) == pytest.approx(97 / 4, abs=2)


def test_report_is_readable_without_javascript(run, open_page, width):
    page = open_page(run.report_path, width, java_script_enabled=False)
    text = page.inner_text("main")
    assert all(
        fragment in text for fragment in ("Can it be trusted?", "too high", "y, total", "day of the week", "By level")
    )
    for image, name in zip(page.locator("img:visible").all(), ["forecast", "predictions"], strict=True):
        assert b64decode(image.get_attribute("src").split(",")[1]) == run.get_plot_path(name).read_bytes()
    assert page.locator("button, input, select").count() == 0


def test_malicious_names_are_escaped_in_every_page_and_download(open_page, width):
    target, covariate = "=<b>y</b>", "<i>$'x"
    data = make_store_data(MALICIOUS_NAMES).rename(columns={"y": target})
    data[covariate] = np.random.default_rng(0).choice(MALICIOUS_NAMES[:2], len(data))
    future_rows = data[data["date"] > "2021-05-13"].assign(
        **{target: np.nan}, date=lambda rows: rows["date"] + pd.Timedelta(days=7)
    )
    config = SALES_CONFIG | {"name": MALICIOUS_NAMES[0], "target": target, "covariates": {"future": [covariate]}}
    runs = [
        forecaster.train(config | {"model": model}, pd.concat([data, future_rows])) for model in ("linear", "naive")
    ]
    forecaster.compare(runs, out="compare.html")
    runs[0].predictions.query("split == 'test'").drop(columns="actual").to_csv("=<b>.csv", index=False)
    forecaster.score(["=<b>.csv"], data, target=target, series="id", out="score.html")
    for path in (runs[0].report_path, "compare.html", "score.html"):
        page = open_page(path, width)
        assert sorted(get_listed_series(page)) == sorted(MALICIOUS_NAMES)
        assert page.locator("main img:not([src^='data:image/png']), main b, main meta").count() == 0
        for name in MALICIOUS_NAMES:
            page.get_by_label("Search").fill(name)
            rows = download_rows(page)
            assert (get_selected_series(page), unescape_formula(rows["series"][0]), rows["target"][0]) == (
                name,
                name,
                f"'{target}",
            )
            assert not any(text.startswith(tuple("=+-@")) for text in [rows["series"][0], *rows.columns])
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_comparison_page_contains_the_forecasts_of_all_runs(open_page):
    runs = [
        forecaster.train(SALES_CONFIG | {"model": model, "name": model}, make_store_data("abc"))
        for model in ("linear", "naive")
    ]
    forecaster.compare(runs, out="compare.html")
    page = open_page("compare.html")
    page.get_by_role("combobox", name="step").select_option("latest")
    rows = download_rows(page)
    for compared_run in runs:
        run_rows = compared_run.predictions.query("series == 'c' and split == 'test'")
        assert (
            rows[compared_run.path.name].tolist()
            == run_rows.sort_values("step").groupby("time")["forecast"].first().tolist()
        )


def test_report_of_30_000_series_meets_size_and_load_time_limits(open_page):
    rng = np.random.default_rng(0)
    values = rng.lognormal(2, 1, (30_000, 1)) * rng.lognormal(0, 0.2, (30_000, 100))
    run = forecaster.train(SALES_CONFIG | {"horizon": 14}, make_long_table(values))
    assert run.report_path.stat().st_size < 5_000_000
    page = open_page(run.report_path)
    # Measure CPU time, since wall-clock time depends on the machine load.
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.reload()
    page.wait_for_selector(".main path.line")
    seconds = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    assert 0 < seconds["TaskDuration"] < 1.5
    included_ids = get_listed_series(page)
    assert get_selected_series(page) == run.forecast.groupby("series")["forecast"].mean().idxmax()
    assert f"The other {30_000 - len(included_ids):,} are left out" in page.inner_text(".omitted-note")
    omitted_id = max(set(run.panel.ids) - set(included_ids))
    assert get_selected_series(open_page(forecaster.report(run, series=[omitted_id]))) == omitted_id


def iter_run_types():
    linear, hours = {"target": "y", "model": "linear", "horizon": 3}, make_weekly_series(900)
    first = forecaster.train(linear, make_weekly_series()[:190])
    hours["date"] = pd.date_range("2021-10-01", periods=900, freq="h", tz="Europe/Berlin")
    yield from (first, forecaster.train_final(first), forecaster.update(first, make_weekly_series()[190:]))
    yield forecaster.backtest(linear, make_weekly_series())
    yield forecaster.tune(linear | {"tune": {"trials": 2}}, make_weekly_series())
    yield forecaster.train(linear | {"horizon": 24}, hours)
    yield forecaster.train(linear | {"horizon": 1, "quantiles": [0.1, 0.9]}, make_weekly_series()[["y"]])
    yield forecaster.train(linear, make_weekly_series().assign(y=0))
    yield forecaster.train(linear, make_weekly_series().assign(y=make_weekly_series()["y"] * -1e20))
    yield forecaster.train(linear | {"model": "naive", "split": {"val": 0, "test": 0}}, make_weekly_series(4))
    yield from (
        forecaster.train(SHOP_SETTINGS | {"model": "linear"}, make_shop_data(future_row_count=ahead))
        for ahead in (4, 0)
    )
    with tarfile.open(REPOSITORY_ROOT / "tests/released/format1.tar.xz") as archive:
        archive.extractall("released", filter="data")
    yield from (f"released/runs/{name}" for name in ("naive", "linear-covariates", "ensemble", "gappy-sales"))


def test_report_works_for_every_run_type(open_page):
    for sample_run in iter_run_types():
        page = open_page(forecaster.report(sample_run), PHONE_WIDTH)
        assert page.locator(".main path.line").count() >= 1, sample_run
        page.locator(".main .plot").press("ArrowLeft")
        assert re.search(r"\d", page.inner_text(".main .tooltip")), sample_run
        assert download_rows(page)["actual"].notna().any(), sample_run


@contextmanager
def serve_run(run):
    server = subprocess.Popen(
        [*CLI_COMMAND, "serve", "--run", run.path, "--port", "0"], stderr=subprocess.PIPE, text=True
    )
    try:
        yield re.search(r"http://127.0.0.1:\d+", server.stderr.readline())[0]
    finally:
        server.kill()
        server.communicate()


@contextmanager
def start_recording_server():
    """Start a local HTTP server, and yield its URL and the list of requested paths."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()


def test_served_report_works_and_injected_markup_sends_no_request(run, browser):
    copied_run, page = forecaster.Run(Path(shutil.copytree(run.path, "copy"))), browser.new_page()
    with serve_run(copied_run) as address, start_recording_server() as (recorder_url, requested_paths):
        page.goto(address)
        page.get_by_label("Search").fill("bread")
        assert (set(download_rows(page)["series"]), page.evaluate("origin")) == ({"bread"}, "null")
        digest = re.search(r"sha256-[^']+", build_content_security_policy())[0]
        for markup in [
            f"<script>window.ran = 1; location = '{recorder_url}/script'</script>",
            f"<img src='{recorder_url}/image' onerror='window.ran = 1'><iframe src='{recorder_url}/frame'></iframe>",
            f"<script src='{recorder_url}/hash' integrity='{digest}' crossorigin></script>",
            f"<META http-equiv=refresh content='0; url={recorder_url}/refresh'>",
            f"<iframe srcdoc=\"&lt;meta http-equiv=refresh content='0; url={recorder_url}/inner'>\"></iframe>",
        ]:
            for preamble, encoding in [(render_page_preamble(), "utf-8"), ("", "utf-8"), ("", "utf-16")]:
                copied_run.report_path.write_text(preamble + markup, encoding)
                page.goto(address)
                page.wait_for_timeout(200)
                assert (page.url, page.evaluate("window.ran"), requested_paths) == (f"{address}/", None, []), markup
        page.goto(f"{recorder_url}/heard")
        assert "/heard" in requested_paths
    page.close()
