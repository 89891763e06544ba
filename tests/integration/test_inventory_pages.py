"""Browser tests of the pages of `order` and `simulate`."""

import pandas as pd
import pytest

import forecaster
from tests.integration.page_helpers import SALES_CONFIG, download_rows, make_store_data, parse_number, read_tooltips

pytestmark = pytest.mark.external
NAMES = ["Łódź", "=<b>bread</b>", "0104"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = SALES_CONFIG | {"inventory": {"lead_time": 2}}
    return forecaster.train(config, make_store_data(NAMES), runs_dir=tmp_path_factory.mktemp("runs"))


def test_order_page_equals_the_csv_file(run, run_cli, open_page, width):
    pd.DataFrame({"id": [*NAMES, "unknown"], "on_hand": [10, 1000, 50, 1]}).to_csv("stock.csv", index=False)
    for path in ("orders.csv", "orders.html"):
        assert run_cli("order", "--run", run.path, "--stock", "stock.csv", "--out", path).code == 0
    page = open_page("orders.html", width)
    orders = pd.read_csv("orders.csv", dtype={"series": str})
    pd.testing.assert_frame_equal(download_rows(page, "Download orders"), orders, check_dtype=False)
    assert ("2 of 3 products" in page.inner_text(".card"), "unknown" in page.inner_text(".finding")) == (True, True)
    page.get_by_role("button", name="order_quantity").click()
    quantities = page.locator("td:nth-child(2):visible")
    expected_quantities = sorted(orders["order_quantity"], reverse=True)
    assert list(map(float, quantities.all_inner_texts())) == pytest.approx(expected_quantities, rel=1e-5)
    box = quantities.first.bounding_box()
    assert box["x"] + box["width"] <= width
    page.get_by_label("Filter orders").fill("lodz")
    assert download_rows(page, "Download orders")["series"].tolist() == ["Łódź"]


def test_simulation_page_shows_the_replayed_policies(run, open_page, width):
    policies = forecaster.simulate(run, out="simulation.html")
    page = open_page("simulation.html", width)
    assert page.locator("td:nth-child(2)").all_inner_texts() == [f"{rate:.1%}" for rate in policies["fill_rate"]]
    (tooltip,) = {text for text in read_tooltips(page, len(policies), ".plot") if "Your service level" in text}
    (configured,) = policies[policies["is_configured"]].itertuples()
    assert parse_number(tooltip, "Your service level") == pytest.approx(100 * configured.fill_rate, abs=0.01)
    assert parse_number(tooltip, "of a product") == pytest.approx(configured.mean_stock, rel=1e-3)
