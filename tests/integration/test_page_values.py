"""Browser tests that compare what a page shows with the run's files, in the cases that could mislead."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.config.metrics import METRICS
from tests.helpers import REPOSITORY_ROOT, make_long_table, make_weekly_series
from tests.integration.page_helpers import (
    PHONE_WIDTH,
    SALES_CONFIG,
    download_rows,
    get_listed_series,
    get_selected_series,
    make_store_data,
    parse_number,
    read_tooltips,
)

pytestmark = pytest.mark.external
ZONE = "Europe/Berlin"
LONG_NAMES = [f"Organic whole milk, 3.5% fat, from the farms of the Mazury lake district, {size} l" for size in (1, 2)]


@pytest.fixture(scope="module")
def train_run(tmp_path_factory):
    runs_directory = tmp_path_factory.mktemp("runs")
    return lambda config, data: forecaster.train(config, data, runs_dir=runs_directory)


def make_hourly_data(label_zone):
    """Return hours with a peak at 18:00 in Berlin. They end two days after the autumn clock change."""
    times = pd.date_range(end="2021-11-01 22:00", periods=24 * 30, freq="h", tz="UTC")
    noise = np.random.default_rng(0).normal(0, 1, len(times))
    return pd.DataFrame(
        {"date": times.tz_convert(label_zone), "y": 50 + 30 * (times.tz_convert(ZONE).hour == 18) + noise}
    )


@pytest.fixture(scope="module")
def utc_run(train_run):
    settings = {"timezone": ZONE, "horizon": 24, "split": {"stride": 24}, "quantiles": [0.1, 0.9]}
    return train_run({"target": "y", "model": "linear"} | settings, make_hourly_data("UTC"))


@pytest.fixture(scope="module")
def offset_run(train_run):
    data = make_hourly_data(ZONE).astype({"date": str})
    return train_run({"target": "y", "model": "linear", "horizon": 24, "split": {"stride": 1}}, data)


@pytest.fixture(scope="module")
def shop_run(train_run):
    data = make_store_data([*LONG_NAMES, "Łódź", "Große Straße"])
    data.loc[(data["id"] == "Łódź") & (data["date"] == "2021-04-01"), "y"] = 2000
    return train_run(SALES_CONFIG | {"totals": [3, 7]}, data)


@pytest.fixture(scope="module")
def two_target_run(train_run):
    """A temperature whose latest week averages 0.005, and an exchange rate."""
    rng = np.random.default_rng(0)
    temperatures = rng.normal(0.4, 1, 300)
    temperatures[-7:] += 0.005 - temperatures[-7:].mean()
    rates = 1.0898 + np.cumsum(rng.normal(0, 0.0004, 300))
    data = make_weekly_series(300)[["date"]].assign(temperature=temperatures, rate=rates)
    return train_run({"target": ["temperature", "rate"], "model": "ses", "horizon": 7}, data)


@pytest.fixture(scope="module")
def large_run(train_run):
    """3,000 series. The 12 with the largest bias in percent are small, and too noisy to have a large scaled error."""
    rng = np.random.default_rng(0)
    values = rng.uniform(50, 100, (3000, 1)) + rng.normal(0, 1, (3000, 100)) * np.where(np.arange(100) < 80, 1, 3)
    values[1000:1012] = rng.lognormal(0, 1, (12, 100)) * np.where(np.arange(100) < 93, 1, 0.3)
    return train_run({"target": "y", "series": "id", "model": "mean", "horizon": 7}, make_long_table(values))


def test_hover_shows_the_local_time_and_the_zone_of_utc_data(utc_run, open_page, width):
    page = open_page(utc_run.report_path, width)
    peak = utc_run.forecast.loc[utc_run.forecast["forecast"].idxmax()]
    assert peak["time"].hour == 17
    path = page.locator(".main path.line").last.get_attribute("d")
    peak_x, _ = min(np.array(re.findall(r"([\d.]+) ([\d.]+)", path), float).tolist(), key=lambda point: point[1])
    plot = page.locator(".main .plot")
    plot.hover(position={"x": plot.bounding_box()["width"] * peak_x / 100, "y": 50})
    tooltip = page.inner_text(".main .tooltip")
    assert tooltip.startswith(f"Tue 2021-11-02 18:00 UTC+01:00 {ZONE}")
    assert parse_number(tooltip, "forecast") == pytest.approx(peak["forecast"], abs=0.01)
    assert ZONE in page.inner_text(".main .x-label")


@pytest.mark.parametrize("run_name", ["utc_run", "offset_run"])
def test_repeated_hour_of_a_clock_change_has_two_positions(run_name, request, open_page, width):
    tooltips = read_tooltips(open_page(request.getfixturevalue(run_name).report_path, width), 24 + 60)[:60]
    expected_rows = make_hourly_data(ZONE)[-60:]
    headings = [f"{time:%a %Y-%m-%d %H:%M UTC%:z}" for time in expected_rows["date"].dt.to_pydatetime()]
    assert sum("10-31 02:00" in heading for heading in headings) == 2
    assert [tooltip[: len(headings[0])] for tooltip in tooltips] == headings
    assert [parse_number(tooltip, "actual") for tooltip in tooltips] == pytest.approx(
        list(expected_rows["y"]), abs=0.01
    )


def test_one_step_of_daily_origins_is_one_point_a_day(utc_run, open_page, width):
    page = open_page(utc_run.report_path, width)
    page.get_by_role("combobox", name="step").select_option(label="1 ahead")
    page.get_by_role("button", name="All times").click()
    expected_rows = utc_run.predictions.query("split == 'test' and step == 1")
    line, dots, band = (
        page.locator(f".main path.{kind}[style*=orange]").get_attribute("d") for kind in ("line", "dots", "band")
    )
    assert ("L" in line, dots.count("M"), band.count("Z")) == (False, len(expected_rows), len(expected_rows))
    values = [parse_number(text, "test forecast") for text in read_tooltips(page, 24 * 10) if "test forecast" in text]
    assert values == pytest.approx(expected_rows["forecast"].tolist(), abs=0.01)


def test_page_and_png_draw_every_step_of_overlapping_forecasts(offset_run, open_page, width):
    page = open_page(offset_run.report_path, width)
    page.get_by_role("button", name="All times").click()
    rows = download_rows(page).query("split == 'test'")
    whole_count, remainder = divmod(len(rows), 24)
    assert rows["step"].tolist() == [*range(1, 25)] * whole_count + [*range(25 - remainder, 25)]
    stored_rows = rows[["origin", "time"]].merge(pd.read_csv(offset_run.path / "predictions.csv"))
    assert rows["forecast"].tolist() == pytest.approx(stored_rows["forecast"].tolist())
    lines = {line.get_label(): line for line in offset_run.plot("predictions").axes[0].lines}
    assert list(lines["test, 1 to 24 steps ahead"].get_ydata()) == pytest.approx(rows["forecast"].tolist())


def test_sorting_a_large_run_by_bias_starts_with_the_true_worst(large_run, open_page, width):
    sums = large_run.predictions.query("split == 'test'").groupby("series")[["forecast", "actual"]].sum()
    worst_ids = (sums["forecast"] / sums["actual"] - 1).abs().nlargest(100).index.tolist()
    page = open_page(large_run.report_path, width)
    page.get_by_label("Sort by").select_option(label="Bias")
    listed_ids = get_listed_series(page)
    assert (listed_ids[:100], len(listed_ids) < 3000) == (worst_ids, True)

    omitted_id = min(set(large_run.panel.ids) - set(listed_ids), key=int)
    page.get_by_label("Search").fill(omitted_id)
    assert page.inner_text(".search-note") == f'"{omitted_id}" exists, but is left out of this page.'
    page.get_by_label("Search").fill(worst_ids[0])
    assert (page.locator(".search-note").is_hidden(), get_selected_series(page)) == (True, worst_ids[0])
    page.goto(f"{page.url.split('#')[0]}#series={omitted_id}")
    assert "is left out" in page.locator(".search-note:visible").inner_text()


def test_each_target_has_its_own_error(two_target_run, open_page, width):
    page = open_page(two_target_run.report_path, width)
    card = page.locator(".card").nth(1).inner_text()
    for target, scores in two_target_run.metrics["test"]["by_target"].items():
        assert parse_number(card, f"For {target}, it was off by") == pytest.approx(scores["mae"], rel=1e-3)
        assert page.get_by_text(f"Actual against predicted: {target}").is_visible()
    assert f" {two_target_run.metrics['test']['mae']:.4g} " not in " ".join(page.inner_text("main").split())


def test_temperature_changes_by_a_difference_and_a_rate_has_enough_digits(two_target_run, open_page, width):
    page = open_page(two_target_run.report_path, width)
    means = two_target_run.forecast.groupby("target")["forecast"].mean()
    temperature_text, rate_text = page.locator(".card").first.inner_text().split("Average of rate")
    assert "%" not in temperature_text
    assert parse_number(temperature_text, "steps (") == pytest.approx(means["temperature"] - 0.005, abs=1e-3)
    assert parse_number(rate_text, ": ") == pytest.approx(means["rate"], abs=5e-5)
    page.get_by_role("option", name="rate").last.click()
    values = [parse_number(text, "actual") for text in read_tooltips(page, 7 + 20)[:20]]
    assert values == pytest.approx(two_target_run.panel.targets[-20:, 1].tolist(), abs=5e-5)
    assert parse_number(page.inner_text(".detail"), "steps average") == pytest.approx(means["rate"], abs=5e-5)


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """The page of `score` for ten forecasts, and their tables by name."""
    directory = tmp_path_factory.mktemp("forecasts")
    data = make_store_data("abc")
    rows = data[data["date"] > "2021-05-06"].assign(origin="2021-05-06")[["id", "origin", "date", "y"]]
    tables = {}
    for index in range(10):
        points = rows["y"] * (1.01 + index / 50)
        table = rows.drop(columns="y").assign(forecast=points, **{"q0.1": points - 5, "q0.9": points + 5})
        tables[f"plan{index}"] = table
        table.to_csv(directory / f"plan{index}.csv", index=False)
    forecaster.score(sorted(directory.iterdir()), data, target="y", series="id", out=directory / "score.html")
    return directory / "score.html", tables


def test_comparison_names_each_figure_and_drops_no_forecast(comparison, open_page, width):
    path, tables = comparison
    page = open_page(path, width)
    names = page.locator(".line-toggles bdi").all_text_contents()
    assert [re.search(r"plan\d", name)[0] for name in names] == list(tables)
    assert f"80% interval of {names[0]}" in page.inner_text(".main .legend")
    assert page.get_by_role("group", name="Scores of this series").locator("bdi").all_text_contents() == names
    rows = download_rows(page)
    for name, table in zip(names, tables.values(), strict=True):
        assert rows[name].tolist() == pytest.approx(table.query("id == 'c'")["forecast"].tolist())
    page.get_by_text("8 of 10 forecasts are drawn").click()
    page.get_by_role("checkbox", name=names[9]).check()
    last_value = tables["plan9"]["forecast"].iloc[-1]
    assert parse_number(read_tooltips(page, 1)[0], names[9]) == pytest.approx(last_value, abs=0.1)
    page.get_by_label("Error and bias of").select_option(names[9])
    assert download_rows(page, "Download list")[f"bias % of {names[9]}"].tolist() == pytest.approx([19] * 3)


@pytest.fixture(scope="module")
def final_run(shop_run):
    return forecaster.train_final(shop_run, runs_dir=shop_run.path.parent)


def test_refit_shows_the_scores_and_flags_of_its_source(shop_run, final_run, open_page, width):
    source_page, page = (open_page(run.report_path, width) for run in (shop_run, final_run))
    _, reliability, flags = page.locator(".card").all_inner_texts()
    assert (shop_run.path.name in reliability, shop_run.path.name in flags, LONG_NAMES[1] in flags) == (True,) * 3
    assert parse_number(reliability, "off by") == pytest.approx(shop_run.metrics["test"]["mae"], rel=1e-3)
    assert page.inner_text("#scores").startswith(f"Scores of the source run {shop_run.path.name}")
    source_biases = download_rows(source_page, "Download list").set_index("series")["bias %"]
    biases = download_rows(page, "Download list").set_index("series")[f"bias % of {shop_run.path.name}"]
    assert biases.to_dict() == source_biases.to_dict()


def test_refit_without_its_source_claims_no_accuracy(final_run, open_page):
    copied_run = forecaster.Run(Path(shutil.copytree(final_run.path, "copy")))
    copied_run.update_record(source="/deleted/run")
    page = open_page(forecaster.report(copied_run))
    assert (page.locator(".card.good").count(), "Not tested" in page.inner_text(".cards")) == (0, True)


@pytest.mark.parametrize("name", ["totals", "alerts"])
def test_download_equals_the_file_of_the_run(name, shop_run, open_page, width):
    page = open_page(shop_run.report_path, width)
    stored_rows = pd.read_csv(shop_run.path / f"{name}.csv", dtype={"series": str})
    pd.testing.assert_frame_equal(download_rows(page, f"Download {name}"), stored_rows, check_dtype=False)
    page.get_by_label(f"Filter {name}").fill("lodz")
    links = page.get_by_role("group", name=name.title()).get_by_role("link")
    assert links.all_inner_texts() == stored_rows.query("series == 'Łódź'")["series"].tolist() != []
    links.first.click()
    assert get_selected_series(page) == "Łódź"


def test_selected_series_shows_its_alerts_and_totals(shop_run, open_page, width):
    page = open_page(shop_run.report_path, width)
    page.get_by_label("Search").fill("lodz")
    alert = shop_run.alerts.query("series == 'Łódź' and kind == 'outlier'").iloc[0]
    assert alert["message"] in page.inner_text(".detail")
    assert download_rows(page).set_index("time").loc[alert["time"], "alerts"] == "outlier"
    assert page.locator(".main path.dots[style*=red]").get_attribute("d").count("M") == 1
    totals = shop_run.totals.query("series == 'Łódź'")["forecast"].tolist()
    listed_row = download_rows(page, "Download list").iloc[0]
    assert listed_row[["total of 3 steps", "total of 7 steps"]].tolist() == pytest.approx(totals)
    assert parse_number(page.inner_text(".detail"), "first 3 steps:") == pytest.approx(totals[0], abs=0.1)


def test_url_keeps_the_selected_series(shop_run, open_page, width):
    page = open_page(shop_run.report_path, width)
    page.get_by_label("Search").fill("grosse STRASSE")
    assert get_listed_series(page) == ["Große Straße"]
    page.get_by_label("Search").fill("Mazury 2")
    page.get_by_role("link", name="Model", exact=True).click()
    page.wait_for_url("**/*#series=*")
    page.reload()
    assert get_selected_series(page) == LONG_NAMES[1]


def test_each_metric_is_explained_once_with_its_direction(shop_run, open_page, width):
    page = open_page(shop_run.report_path, width)
    terms, definitions = (page.locator(f"{tag}:visible").all_text_contents() for tag in ("dt", "dd"))
    assert len(terms) == len(set(terms))
    assert {metric.label for metric in METRICS.values()} <= set(terms)
    assert dict(zip(terms, definitions, strict=True))["R²"].endswith("Higher is better.")
    assert re.search("This verdict means.*RMSSE.*Lower is better", page.locator(".card").nth(1).inner_text(), re.DOTALL)


def test_temperature_has_no_effect_of_the_weekday_or_of_noise(train_run, open_page):
    data = pd.read_csv(REPOSITORY_ROOT / "data/seattle_weather.csv", usecols=["date", "temp_max"])
    data["noise"] = np.random.default_rng(0).normal(size=len(data))
    run = train_run({"target": "temp_max", "model": "linear", "horizon": 14, "covariates": {"past": ["noise"]}}, data)
    assert "noise" in set(run.read_table("effects")["input"])
    assert open_page(run.report_path).locator(".effects table bdi").all_inner_texts() == ["time of year"]


def test_phone_shows_whole_names_row_names_and_an_uncovered_chart(shop_run, open_page):
    page = open_page(shop_run.report_path, PHONE_WIDTH, has_touch=True, is_mobile=True)
    page.get_by_role("option", name=LONG_NAMES[1]).tap()
    is_cut = "(node) => node.scrollWidth > node.clientWidth || node.scrollHeight > node.clientHeight + 1"
    assert not any(node.evaluate(is_cut) for node in page.locator("[role=option] > :first-child, .detail h3").all())
    assert LONG_NAMES[1] in page.inner_text(".cards")
    page.locator(".main .plot").tap()
    plot_box, tooltip_box = (page.locator(f".main .{name}").bounding_box() for name in ("plot", "tooltip"))
    assert tooltip_box["y"] >= plot_box["y"] + plot_box["height"]
    assert 0 <= tooltip_box["x"] <= PHONE_WIDTH - tooltip_box["width"]
    table = page.locator(".data-table .scroll:visible").first
    assert table.evaluate("(node) => (node.scrollLeft = 1000) && node.scrollLeft") > 0
    assert table.locator("td").first.bounding_box()["x"] == pytest.approx(table.bounding_box()["x"], abs=1)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_and_lines_contrast_with_the_background(theme, shop_run, open_page):
    page = open_page(shop_run.report_path, color_scheme=theme)

    def compute_luminance(color):
        channels = np.array(re.findall(r"\d+", color)[:3], float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    background = compute_luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (background < 0.1) == (theme == "dark")
    for selector, min_contrast in [("p, td, a, button, select", 4.5), (".main path.line", 3)]:
        colors = page.locator(selector).evaluate_all("(nodes) => nodes.map((node) => getComputedStyle(node).color)")
        ratios = np.array([compute_luminance(color) / background for color in set(colors)])
        assert np.maximum(ratios, 1 / ratios).min() > min_contrast
