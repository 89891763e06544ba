"""Twenty weeks of unattended updates and orders, with the events of a real assortment."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forecaster

HISTORY_WEEKS = 150
WEEK_COUNT = 20
HORIZON = 4
PROTECTION_PERIOD = 3
PACK_SIZE = 6
RATES = {"unflagged": 100, "delisted": 150, "sold_out": 200, "promoted": 120, "overridden": 80, "launched": 140}
PROMOTION_FACTOR = 3
LAUNCH_WEEK = 3
STOCK_OUT_WEEKS = [6, 7]
DELISTING_WEEK = 10
"""The plan has no rows for the product from this week on. The lifecycle table learns of it only then."""
PROMOTION_WEEK = 13
OVERRIDE_WEEK = 16
BULK_ORDER_WEEK = 19
BULK_ORDER = 400
UNFLAGGED_STOCK_OUT_WEEK = 18
EXPECTED_ALERTS = {
    **{week: [("delisted", "no_forecast")] for week in range(DELISTING_WEEK - HORIZON, DELISTING_WEEK)},
    UNFLAGGED_STOCK_OUT_WEEK: [("unflagged", "outlier")],
    UNFLAGGED_STOCK_OUT_WEEK + 1: [("unflagged", "level_shift")],
}


def make_sales():
    """Return a row for each product and week, with the true `rate` of demand. Week 0 is the first update."""
    rng = np.random.default_rng(0)
    weeks = np.arange(-HISTORY_WEEKS, WEEK_COUNT + HORIZON)
    rows = pd.MultiIndex.from_product([RATES, weeks], names=["product", "week"]).to_frame(index=False)
    product, week = rows["product"], rows["week"]
    rows["date"] = pd.Timestamp("2026-01-05") + pd.to_timedelta(7 * week, "D")
    is_promoted = (week < -10) & (rng.random(len(rows)) < 0.1) | (product == "promoted") & (week == PROMOTION_WEEK)
    rows["promo"] = is_promoted.astype(int)
    rows["rate"] = product.map(RATES) * np.where(is_promoted, PROMOTION_FACTOR, 1)
    rows.loc[(product == "overridden") & (week == BULK_ORDER_WEEK), "rate"] = BULK_ORDER
    rows["out_of_stock"] = (product == "sold_out") & week.isin(STOCK_OUT_WEEKS)
    rows["units"] = rng.poisson(rows["rate"]) * ~rows["out_of_stock"]
    rows.loc[(product == "unflagged") & (week >= UNFLAGGED_STOCK_OUT_WEEK), "units"] = 0
    return rows[~((product == "launched") & (week < LAUNCH_WEEK) | (product == "delisted") & (week >= DELISTING_WEEK))]


def write_csv(rows, name, columns):
    rows[columns].to_csv(name, index=False)
    return name


@pytest.mark.slow
@pytest.mark.usefixtures("without_report")
def test_weekly_updates_give_the_expected_orders_and_alerts(run_cli):
    sales = make_sales()
    dates = sales.groupby("week")["date"].first().dt.strftime("%F")
    sales_columns = ["product", "date", "units", "promo", "out_of_stock"]
    lifecycle = f"product,start,end\nlaunched,{dates[LAUNCH_WEEK]},\n"
    Path("products.csv").write_text(lifecycle)
    config = {
        "dataset": write_csv(sales[sales["week"] < 0], "history.csv", sales_columns),
        "target": "units",
        "series": "product",
        "model": "regression",
        "season": 1,
        "horizon": HORIZON,
        "covariates": {"future": ["promo"]},
        "censored": "out_of_stock",
        "lifecycle": "products.csv",
        "inventory": {"lead_time": PROTECTION_PERIOD - 1, "review_period": 1, "service_level": 0.95},
    }
    forecaster.train(config)
    stock = pd.DataFrame({"product": list(RATES), "on_hand": 100, "on_order": 50, "pack_size": PACK_SIZE})
    stock.to_csv("stock.csv", index=False)
    for week in range(WEEK_COUNT):
        if week == DELISTING_WEEK:
            Path("products.csv").write_text(f"{lifecycle}delisted,,{dates[DELISTING_WEEK - 1]}\n")
        plan = sales[sales["week"].between(week + 1, week + HORIZON)]
        options = ["--data", write_csv(sales[sales["week"] == week], "week.csv", sales_columns)]
        options += ["--future", write_csv(plan, "plan.csv", ["product", "date", "promo"])]
        if week == OVERRIDE_WEEK:
            Path("overrides.csv").write_text(
                f"series,time,forecast\noverridden,{dates[BULK_ORDER_WEEK]},{BULK_ORDER}\n"
            )
            options += ["--overrides", "overrides.csv"]
        result = run_cli("update", "--run", "latest", *options, "--fail-on", "any", "--json")
        alerts = [(alert["series"], alert["kind"]) for alert in json.loads(result.out)["alerts"]]
        assert (alerts, result.code) == (EXPECTED_ALERTS.get(week, []), 3 * (week in EXPECTED_ALERTS)), week

        document = json.loads(run_cli("order", "--run", "latest", "--stock", "stock.csv", "--json").out)
        orders = pd.DataFrame(document["orders"]).set_index("series")
        assert set(orders.index) == set(RATES) - ({"delisted"} if week >= DELISTING_WEEK - HORIZON else set()), week
        shortfall = np.maximum(orders["order_up_to"] - 150, 0)
        assert orders["order_quantity"].tolist() == (np.ceil(shortfall / PACK_SIZE) * PACK_SIZE).tolist(), week
        demand = plan[plan["week"] <= week + PROTECTION_PERIOD].groupby("product")["rate"].sum()
        # A model cannot tell at once whether an unflagged stock-out or a bulk order will last.
        uncertain_ids = ["unflagged"] * (week >= UNFLAGGED_STOCK_OUT_WEEK) + ["overridden"] * (week >= BULK_ORDER_WEEK)
        for product, order in orders.drop(uncertain_ids).iterrows():
            # A launch is forecast from its peers until it has weeks of its own.
            tolerance = 0.35 if product == "launched" and week < LAUNCH_WEEK + HORIZON else 0.15
            assert order["expected_demand"] == pytest.approx(demand[product], rel=tolerance), (week, product)
            assert 0 < order["safety_stock"] < 0.6 * demand[product], (week, product)
