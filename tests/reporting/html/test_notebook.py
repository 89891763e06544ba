"""The HTML and text representations of runs, checks and comparisons."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import forecaster
from tests.helpers import make_long_table

pytestmark = pytest.mark.usefixtures("without_report")
MARKUP_NAME = "<script>\x1b[31m"
CONFIG = {"target": MARKUP_NAME, "series": "id", "model": "linear", "horizon": 3, "n_steps": 4}


def make_panel_data():
    return make_long_table(np.random.default_rng(0).normal(50, 5, (6, 60))).rename(columns={"y": MARKUP_NAME})


def test_representations_show_results_and_escape_names():
    run = forecaster.train(CONFIG, make_panel_data())
    score, table, check = (
        f"{run.metrics['test']['rmsse']:.4g}",
        forecaster.compare([run]),
        forecaster.check(CONFIG, make_panel_data()),
    )
    for result, expected in [(run, score), (table, score), (check, check.windows[0])]:
        page, text = result._repr_html_(), repr(result)
        assert (expected in page, expected in text) == (True, True)
        assert ("<script>" in page, "&lt;script&gt;" in page, "\x1b" in text) == (False, True, False)


def test_comparison_is_a_dataframe_whose_representation_reflects_changes():
    table = forecaster.compare(forecaster.train(CONFIG, make_panel_data(), grid={"n_steps": [2, 3]}))
    assert isinstance(table, pd.DataFrame) and table.attrs == {"notices": []}
    assert {type(table.head(1)), type(table.copy()), type(table[["run"]])} == {pd.DataFrame}
    assert "Verdict" in repr(pickle.loads(pickle.dumps(table)))
    table["mine"] = 1
    assert ("mine" in repr(table), "mine" in table._repr_html_()) == (True, True)


def test_plot_draws_the_selected_series():
    run = forecaster.train(CONFIG, make_panel_data())
    figure = run.plot(series=5)
    (axes,) = figure.axes
    values_by_label = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert values_by_label["forecast"] == pytest.approx(
        run.forecast.query("series == '5' or series == 5")["forecast"].to_numpy()
    )
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    assert [len(plot.axes) for plot in (run.plot("predictions", series=range(6)), run.plot("loss"))] == [6, 1]
    for options, message in [
        ({"kind": "los"}, '"loss"'),
        ({"series": "x"}, 'no series "x"'),
        ({"target": "z"}, "no target"),
    ]:
        with pytest.raises(forecaster.InputError, match=message):
            run.plot(**options)
