"""The content of the run report. `tests/integration/test_pages.py` tests it in a browser."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster
from forecaster.reporting.html import payload
from forecaster.reporting.html.page_data import build_run_page_data, load_evaluation
from tests.helpers import make_long_table, make_weekly_series
from tests.reporting.helpers import PANEL_CONFIG, decode_column, make_sales_values


def read_series_summary(page):
    """Return the series summary embedded in `page`, indexed by series id."""
    data = json.loads(re.search(r'application/json">(.*?)</script>', Path(page).read_text())[1])
    return pd.DataFrame({name: decode_column(column) for name, column in data["series"].items()}).set_index("id")


def test_report_has_per_series_scores_and_flags_inaccurate_series():
    values = make_sales_values()
    values[3, -24:] *= 0.8 ** np.arange(24)
    values[8, -20:] += np.random.default_rng(1).normal(0, 30, 20)
    run = forecaster.train(PANEL_CONFIG, make_long_table(values))
    summary, rows = read_series_summary(run.report_path), run.predictions.query("split == 'test'").groupby("series")
    expected = rows.apply(lambda series_rows: 100 * (series_rows["forecast"].sum() / series_rows["actual"].sum() - 1))
    assert summary.loc[expected.index, "bias"].tolist() == pytest.approx(expected.tolist())
    assert summary["error"].mean() == pytest.approx(run.metrics["test"]["rmsse"])
    assert summary.loc["29", "size"] == pytest.approx(values[29, -7:].mean())
    assert set(summary["reasons"].dropna().index) == {"3", "8"}
    assert "too high" in summary.loc["3", "reasons"]
    assert "2 of 30 series" in run.report_path.read_text()


@pytest.mark.parametrize(
    ("model", "verdict"),
    [("linear", "Beats the naive forecasts"), ("seasonal_naive", "No better than"), ("mean", "Worse than")],
)
def test_verdict_reflects_the_baseline_comparison(model, verdict):
    assert (
        verdict
        in forecaster.train({"target": "y", "model": model, "horizon": 7}, make_weekly_series()).report_path.read_text()
    )


def test_truncated_report_keeps_the_largest_worst_and_requested_series(run_cli, monkeypatch):
    values = make_sales_values()
    values[2, -20:] *= 3
    run = forecaster.train(PANEL_CONFIG, make_long_table(values))
    page_data = build_run_page_data(run, load_evaluation(run), ())
    limited_payload = payload.build_payload(page_data, 40_000)
    assert (
        len(limited_payload.json_text) <= 40_000,
        3 < limited_payload.included_series_count < limited_payload.total_series_count,
    ) == (True, True)
    monkeypatch.setattr(payload, "MAX_PAYLOAD_SERIES", 6)
    default_ids = set(read_series_summary(forecaster.report(run)).index)
    assert {"2", "29", "28"} <= default_ids
    assert "holds 6 of 30 series: the largest and the worst. The other 24 are left out" in run.report_path.read_text()
    first_id, second_id = sorted(set(run.panel.ids) - default_ids)[:2]
    assert run_cli("report", "latest", "--series", first_id, "--series", second_id).code == 0
    assert set(read_series_summary(run.report_path).index) == default_ids | {first_id, second_id}
    assert set(read_series_summary(forecaster.report(run, series=int(second_id))).index) == default_ids | {second_id}
    result = run_cli("report", "latest", "--series", "290")
    assert (result.code, 'has no series "290". Did you mean "29"?' in result.err) == (2, True)


@pytest.mark.slow
def test_report_needs_neither_the_model_file_nor_matplotlib():
    run = forecaster.train({"target": "y", "model": "linear", "horizon": 7}, make_weekly_series())
    page = run.report_path.read_text()
    assert "day of the week" in page
    (run.path / "model.npz").unlink()
    run.report_path.unlink()
    code = "import sys, forecaster; forecaster.report('latest'); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert run.report_path.read_text() == page


def test_report_lists_ensemble_members_with_their_weights():
    model = {"type": "ensemble", "members": ["naive", "ses"], "weights": "equal"}
    run = forecaster.train({"target": "y", "model": model}, make_weekly_series(60))
    assert re.findall(r'>(\d-\w+)</td><td class="number">(\d+%)', run.report_path.read_text()) == [
        ("1-naive", "50%"),
        ("2-ses", "50%"),
    ]


def test_page_of_an_update_flags_exactly_the_series_with_an_alert():
    values = np.random.default_rng(0).normal(100, 5, (20, 102))
    values[[4, 9], -1] *= [0, 5]
    data = make_long_table(values)
    day = data.groupby("id").cumcount()
    run = forecaster.train({"target": "y", "series": "id", "model": "mean"}, data[day < 100])
    run = forecaster.update(run, data[day == 100])
    assert read_series_summary(run.report_path)["reasons"].isna().all()
    run = forecaster.update(run, data[day == 101])
    reasons = read_series_summary(run.report_path)["reasons"].dropna()
    assert reasons.to_dict() == run.alerts.set_index("series")["message"].to_dict()
    assert set(reasons.index) == {"4", "9"}
