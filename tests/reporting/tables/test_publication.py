import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import forecaster
from forecaster.reporting.tables.publication import escape_latex
from tests.helpers import make_weekly_series

pytestmark = pytest.mark.usefixtures("without_report")
MARKUP_TEXT = r"[a]_b & 5% $x$ #1 {\input} ~^ <i>|*c*"


def read_markdown_rows(path):
    page = MarkdownIt().enable("table").render(Path(path).read_text())
    return [re.findall(r"<t[hd][^>]*>(.*)</t[hd]>", row) for row in re.findall(r"<tr>(.*?)</tr>", page, re.S)], page


def add_seed_dependent_offset(monkeypatch):
    """Make the forecasts of a linear model depend on the seed, which is faster than training a network."""
    from forecaster.jobs import job

    def run_with_offset(current_job, hooks, run_job=job.run_job):
        job_result = run_job(current_job, hooks)
        job_result.split_forecasts["test"].forecast.points[...] += current_job.experiment.seed % 42 / 20
        return job_result

    monkeypatch.setattr(job, "run_job", run_with_offset)


def test_table_has_means_deviations_significance_marks_and_varying_settings(monkeypatch):
    add_seed_dependent_offset(monkeypatch)
    config = {"target": "y", "model": "linear", "horizon": 2}
    runs = forecaster.train(config, make_weekly_series(500), grid={"n_steps": [1, 21, 22]}, seeds=2)
    # A duplicate run does not count as another seed.
    runs += forecaster.train(config, make_weekly_series(500), grid={"n_steps": [1]})
    verdicts = forecaster.compare(runs, out="t.md").drop_duplicates("n_steps").set_index("n_steps")["verdict"]
    assert list(verdicts) == ["best", "tied", "worse"]
    (header, *rows), page = read_markdown_rows("t.md")
    assert header == ["Model", "n_steps", "RMSSE", "MAE", "RMSE"]
    for row in rows[:3]:
        seed_metrics = [run.metrics["test"] for run in runs[:6] if run.experiment.n_steps == int(row[1])]
        for cell, metric in zip(row[2:], ("rmsse", "mae", "rmse"), strict=True):
            values = [scores[metric] for scores in seed_metrics]
            numbers = list(map(float, re.findall(r"[\d.]+", cell)))
            assert numbers == pytest.approx([np.mean(values), np.std(values, ddof=1)], abs=6e-4)
        assert ("<strong>" in row[2], "†" in row[2]) == tuple(
            verdicts[int(row[1])] == verdict for verdict in ("best", "tied")
        )
    naive = runs[0].metrics["baselines"]["naive"]["test"]
    assert [row[0] for row in rows[3:]] == ["naive", "seasonal_naive"]
    assert float(rows[3][3]) == pytest.approx(naive["mae"], abs=6e-4)
    assert all(fragment in page for fragment in ("test rows", "ranked by RMSSE", "over 2 seeds", "† marks"))
    forecaster.compare(runs, out="t.tex")
    tex = Path("t.tex").read_text()
    lines = [line for line in tex.splitlines() if line.startswith(("linear", "naive", "seasonal"))]
    assert [re.findall(r"\d[\d.]*", line) for line in lines] == [re.findall(r"\d[\d.]*", " ".join(row)) for row in rows]
    assert [("textbf" in line.split("&")[2], "dagger" in line) for line in lines[:3]] == [(1, 0), (0, 1), (0, 0)]


def test_winning_baseline_is_bold_and_untested_rows_have_no_tie_mark():
    runs = forecaster.train(
        {"target": "y", "split": {"test": 3}}, make_weekly_series(), grid={"model": ["naive", "mean"]}
    )
    forecaster.compare(runs, out="t.md")
    (_, *rows), page = read_markdown_rows("t.md")
    assert sorted(row[0] for row in rows) == ["mean", "naive", "seasonal_naive"]
    assert [row[0] for row in rows if "<strong>" in row[1]] == ["seasonal_naive"]
    assert ("†" in page, "too few to test" in page) == (False, True)


def test_user_text_is_escaped_in_markdown_and_latex():
    run = forecaster.train(
        {"target": MARKUP_TEXT, "model": "naive"}, make_weekly_series().rename(columns={"y": MARKUP_TEXT})
    )
    test_rows = run.predictions.query("split == 'test'")
    pd.DataFrame({"time": test_rows["time"], "forecast": test_rows["actual"]}).to_csv(
        external_path := "--><b>|x_.csv", index=False
    )
    for suffix in ("md", "tex"):
        forecaster.compare([run, external_path], out=f"t.{suffix}")
    rows, page = read_markdown_rows("t.md")
    assert rows[1][0] == "--&gt;&lt;b&gt;|x_"
    assert r"[a]_b &amp; 5% $x$ #1 {\input} ~^ &lt;i&gt;|*c*" in page
    assert page.count("-->") == 1
    assert escape_latex(MARKUP_TEXT) in Path("t.tex").read_text()
    assert escape_latex("[a]_b & 5%\n{\\x}--$") == r"{[}a]\_b \& 5\% \{\textbackslash{}x\}-{}-\$"
