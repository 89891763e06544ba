import re

import numpy as np
import pandas as pd
import pytest

from forecaster.cli.terminal import print_dataframe, print_table
from forecaster.reporting.tables.formatting import TextTable


@pytest.mark.parametrize("seed", range(12))
def test_table_fits_the_width_and_keeps_every_number_beside_its_row_name(seed, capsys, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setenv("COLUMNS", str(width := rng.integers(40, 130)))
    column_count = rng.integers(1, 20)
    header = ["Series", *(" ".join(["heading"] * rng.integers(1, 4)) for _ in range(column_count))]
    rows = [
        [f"row{name} " + "店" * rng.integers(40), *(f"{value:.3f}" for value in rng.normal(0, 100, column_count))]
        for name in "ABC"
    ]
    print_table(TextTable("Title", header, rows))
    lines = capsys.readouterr().out.splitlines()
    assert max(len(line) + line.count("店") for line in lines) <= width
    for name, row in zip("ABC", rows, strict=True):
        row_text = " ".join(line for line in lines if line.startswith(f"row{name}"))
        assert re.findall(r"-?\d+\.\d+", row_text) == row[1:]


def test_each_series_gets_the_digits_that_show_its_differences(capsys):
    values = [1.08981234, 1.08994321, 12.3456, 45.6789]
    print_dataframe(pd.DataFrame({"series": ["rate", "rate", "sales", "sales"], "target": "y", "forecast": values}))
    assert re.findall(r"\d+\.\d+", capsys.readouterr().out) == ["1.089812", "1.089943", "12.35", "45.68"]
