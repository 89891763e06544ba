"""Shared by the browser tests."""

import re

import numpy as np
import pandas as pd

from tests.helpers import make_weekly_series

DESKTOP_WIDTH = 1280
PHONE_WIDTH = 360
SALES_CONFIG = {"target": "y", "series": "id", "model": "linear", "horizon": 7, "quantiles": [0.1, 0.5, 0.9]}


def make_store_data(store_names):
    """Return one series per name, in increasing scale. The second decays exponentially at the end."""
    frames = [
        make_weekly_series(140, index).assign(id=name, group=f"g{index % 2}") for index, name in enumerate(store_names)
    ]
    frames[1].loc[120:, "y"] *= 0.85 ** np.arange(20)
    return pd.concat(frame.assign(y=frame["y"] * (index + 1)) for index, frame in enumerate(frames))


def get_listed_series(page):
    return page.locator("[role=option] bdi").all_text_contents()


def get_selected_series(page):
    return page.text_content(".detail h3")


def download_rows(page, button="Download rows"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    assert re.fullmatch(r"[\w-]+\.csv", download.value.suggested_filename)
    return pd.read_csv(download.value.path(), dtype={"series": str})


def read_tooltips(page, count):
    """Return the main chart's tooltips at the last `count` visible times, in time order, using the left arrow key."""
    return page.locator(".main .plot").evaluate(
        """(plot, count) => Array.from({ length: count }, () => {
            plot.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft" }));
            return plot.querySelector(".tooltip").innerText;
        }).reverse()""",
        count,
    )


def parse_number(text, prefix):
    """Return the number that follows `prefix` in `text`."""
    return float(re.search(rf"{re.escape(prefix)}\s*([-+]?[\d,]*\.?\d+)", text)[1].replace(",", ""))
