import json
from pathlib import Path

import pandas as pd
import pytest

import forecaster
from tests.helpers import make_weekly_series, write_config


@pytest.mark.parametrize("name", ["=cmd|' /c calc'!A0", "[/bold]$\\frac$ 店", "<script>alert(1)</script>", "\x1b[2Jx"])
def test_special_characters_in_names_are_escaped_in_all_outputs(name, run_cli):
    data = pd.concat([make_weekly_series(40).assign(id=series_id) for series_id in (name, "~")])
    result = run_cli("train", write_config(data, series="id", model="naive"), "--set", f"name={json.dumps(name)}")
    run = forecaster.Run.open("latest")
    assert (result.code, "\x1b" in result.out + result.err, run.path.parent) == (0, False, Path("runs"))
    assert name.replace("\x1b", "\\x1b") in result.err
    assert "<script>" not in run.report_path.read_text()
    assert set(pd.read_csv(run.path / "forecast.csv")["series"]) == {"'" * name.startswith("=") + name, "~"}
    assert set(run.forecast["series"]) == {name, "~"}


@pytest.mark.draws
def test_markdown_syntax_in_names_is_escaped():
    name = "<img src=a.png> [b](c) www.example.com"
    run = forecaster.train({"target": name, "model": "naive"}, make_weekly_series(30).rename(columns={"y": name}))
    forecaster.compare([run], out="table.md")
    assert r"\<img src=a.png\> \[b\](c) www\.example.com" in Path("table.md").read_text()
