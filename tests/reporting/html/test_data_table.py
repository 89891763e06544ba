import json

import numpy as np
import pandas as pd

from forecaster.reporting.html.data_table import build_data_table
from tests.reporting.helpers import decode_column


def test_table_over_its_size_limit_keeps_the_first_rows():
    frame = pd.DataFrame({"series": [f"product {index}" for index in range(1000)], "rate": np.arange(1000) + 0.0898})
    table = build_data_table("Rates", frame, ["series", "rate"], 10_000)
    columns = {name: list(decode_column(column)) for name, column in json.loads(table.json_text)["columns"]}
    assert 8000 < len(table.json_text) <= 10_000
    assert columns == frame[: table.included_row_count].to_dict("list")
    assert table.static_table.rows[1] == ["product 1", "1.0898"]
