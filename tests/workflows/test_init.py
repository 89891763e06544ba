from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import forecaster
from forecaster.config.load import load_config
from forecaster.ingestion.base.limits import SizeLimitError
from forecaster.ingestion.dataset import load_dataset
from forecaster.ingestion.inference.transactions import ROUND_FREQUENCIES
from tests.helpers import make_long_table, make_weekly_series


def run_init(frame, header=True, **options):
    frame.to_csv("data.csv", index=False, header=header)
    return yaml.safe_load(forecaster.init("data.csv", force=True, **options).read_text())


@pytest.mark.parametrize("seed", range(3))
def test_column_with_future_rows_is_a_future_covariate_in_any_row_order(seed):
    rng = np.random.default_rng(seed)
    rows = make_long_table(rng.normal(50, 3, (3, 100))).assign(price=rng.random(300), visits=rng.random(300))
    rows.loc[rows.date > rows.date[95], ["y", "visits"]] = np.nan
    rows.loc[20, "y"] = np.nan
    config = run_init(rows.sample(frac=1, random_state=seed), target="y")
    assert (config["covariates"], config["horizon"]) == ({"future": ["price"]}, 4)
    assert "#   past: [visits]" in Path("data.yaml").read_text()
    assert "covariates" not in run_init(rows, target="y", horizon=5)
    assert "#   future: [price]" in Path("data.yaml").read_text()


def make_order_lines(seed=0, row_count=900, has_clock_times=True):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 90 * 1440, row_count)), "min")
    return pd.DataFrame(
        {
            "OrderID": 5000 + np.arange(row_count) // 2,
            "OrderDate": times if has_clock_times else times.normalize(),
            "CustomerID": rng.integers(100, 300, row_count),
            "UnitPrice": rng.uniform(1, 9, row_count).round(2),
            "Store": rng.choice(["north", "south"], row_count),
            "ProductCode": rng.choice(["007", "012", "85123", "85123A"], row_count),
            "OrderQty": rng.integers(1, 9, row_count),
        }
    )


@settings(max_examples=12)
@given(st.integers(0, 99), st.booleans(), st.sets(st.sampled_from(["OrderID", "CustomerID", "Store", "UnitPrice"])))
def test_order_lines_are_summed_by_item_and_day_regardless_of_other_columns(seed, has_clock_times, dropped):
    lines = make_order_lines(seed, has_clock_times=has_clock_times).drop(columns=list(dropped))
    config = run_init(lines[np.random.default_rng(seed).permutation(lines.columns)])
    expected = {"target": "OrderQty", "series": "ProductCode", "aggregate": "sum", "frequency": "D"}
    assert expected.items() <= config.items()
    assert load_dataset(load_config("data.yaml", ()).experiment).panel.targets.sum() == lines["OrderQty"].sum()


def test_every_commented_alternative_is_valid():
    lines = make_order_lines().assign(ShipDate=lambda frame: frame["OrderDate"] + pd.Timedelta(days=2))
    config = run_init(lines)
    alternatives = [
        yaml.safe_load(line[2:])
        for line in Path("data.yaml").read_text().split("\n\n")[0].splitlines()
        if line[0] == "#"
    ]
    assert config["time"] == "OrderDate"
    assert all(
        alternative in alternatives for alternative in ({"series": []}, {"frequency": "W"}, {"time": "ShipDate"})
    )
    assert [alternative for alternative in alternatives if "target" in alternative] == [{"target": "UnitPrice"}]
    for alternative in alternatives:
        assert forecaster.check(config | alternative | {"model": "naive", "horizon": 1}).settings["aggregate"] == "sum"


def test_options_override_inference(run_cli):
    make_order_lines().to_csv("data.csv", index=False)
    assert run_cli("init", "data.csv", "--series", "store", "--series", "ProductCode", "--horizon", 3).code == 0
    config = yaml.safe_load(Path("data.yaml").read_text())
    assert (config["series"], config["horizon"], config["aggregate"]) == (["Store", "ProductCode"], 3, "sum")
    assert run_cli("init", "data.csv", "--series", "", "--force").code == 0
    assert "series" not in yaml.safe_load(Path("data.yaml").read_text())
    assert 'Did you mean "Store"?' in run_cli("init", "data.csv", "--series", "Stor", "--force").err
    assert "--horizon is 0" in run_cli("init", "data.csv", "--horizon", 0, "--force").err


@pytest.mark.parametrize("name", ["Latitude", "Long_", "station_id", "StoreID", "Invoice No", "DOY", "weekday", "ZIP"])
def test_a_coordinate_id_or_part_of_a_date_is_never_the_target(name):
    frame = make_weekly_series(60).rename(columns={"y": "humid"})
    frame.insert(1, name, np.random.default_rng(0).integers(1, 60, 60))
    assert run_init(frame)["target"] == "humid"
    with pytest.raises(forecaster.InputError) as error:
        run_init(frame.drop(columns="humid"))
    assert error.value.code == "no_target"
    assert run_init(frame, target=name)["target"] == name


@pytest.mark.parametrize("name", ["stock", "Sunspot Number", "orders", "paid"])
def test_a_measure_with_an_id_like_name_is_a_target(name):
    assert run_init(make_weekly_series(60).round({"y": 0}).rename(columns={"y": name}))["target"] == name


def test_a_file_without_a_header_may_begin_with_year_and_month():
    months = pd.date_range("1990-01-01", periods=60, freq="MS")
    columns = [
        months.year,
        months.month,
        (months.year + months.month / 12 - 0.04).round(3),
        make_weekly_series(60)["y"],
    ]
    config = run_init(pd.DataFrame(dict(enumerate(columns))), header=False)
    assert (config["time"], config["target"]) == (["column1", "column2"], "column4")


def test_a_panel_is_summed_only_to_the_series_that_were_asked_for():
    frame = make_long_table(np.random.default_rng(0).poisson(9, (4, 60))).rename(columns={"y": "sales"})
    frame["region"] = np.where(frame["id"] < 2, "n", "s")
    assert "aggregate" not in run_init(frame)
    assert run_init(frame, series="region")["aggregate"] == "sum"


@pytest.mark.parametrize("target", ["y", "sales"])
def test_duplicate_times_are_left_to_the_user(run_cli, target):
    frame = pd.concat([make_weekly_series(60), make_weekly_series(60, seed=1)[20:23]]).rename(columns={"y": target})
    frame.to_csv("data.csv", index=False)
    result = run_cli("init", "data.csv")
    assert result.code == 2 and "data.csv:" in result.err and "Wrote data.yaml" in result.err
    assert "aggregate" not in yaml.safe_load(Path("data.yaml").read_text())
    assert "# aggregate: last" in Path("data.yaml").read_text()


def test_a_table_that_was_pasted_twice_is_not_summed():
    assert run_init(pd.concat([make_weekly_series(60)] * 2).rename(columns={"y": "sales"}))["aggregate"] == "last"


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_a_repeated_dst_hour_sets_timezone(zone):
    hours = pd.date_range("2023-10-20", "2023-11-10", freq="h", tz=zone).tz_localize(None)
    config = run_init(make_weekly_series(len(hours)).assign(date=hours))
    assert config["timezone"] == zone and "aggregate" not in config


def test_irregular_readings_are_averaged_and_not_summed():
    times = make_order_lines()["OrderDate"].drop_duplicates() + pd.to_timedelta(7, "s")
    frame = pd.DataFrame({"time": times + pd.to_timedelta(np.arange(len(times)) % 50, "s"), "temperature": 20.5})
    assert run_init(frame)["aggregate"] == "mean"


def test_weekday_columns_are_refused():
    weeks = pd.DataFrame({"week": pd.date_range("2024-01-01", periods=30, freq="7D")})
    with pytest.raises(forecaster.InputError) as error:
        run_init(weeks.assign(**dict.fromkeys(["Mon", "Tue", "Wed", "Thu", "Fri"], make_weekly_series(30)["y"])))
    assert error.value.code == "weekday_columns"


def make_readings(seed, labels, row_count=1500):
    """Return readings at random times, each with one of `labels` in the column `label`."""
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.cumsum(rng.integers(1, 900, row_count)), "s")
    codes = rng.integers(0, len(labels), row_count)
    values = (20 + 7 * codes + rng.normal(size=row_count)).round(2)
    return pd.DataFrame({"time": times, "label": np.array(labels)[codes], "reading": values})


@pytest.mark.parametrize("entity_count", [2, 3, 7])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_readings_are_never_averaged_across_entities(entity_count, is_grouped):
    frame = make_readings(entity_count, [f"probe {letter}" for letter in "abcdefg"[:entity_count]])
    config = run_init(frame.sort_values(["label", "time"]) if is_grouped else frame)
    assert (config["series"], config["aggregate"]) == ("label", "mean")
    assert config["frequency"] in ROUND_FREQUENCIES


def test_numbers_are_an_entity_only_if_they_separate_the_readings():
    frame = make_readings(0, [101, 102, 103]).assign(signal=np.random.default_rng(1).integers(-70, -60, 1500))
    assert run_init(frame, target="reading")["series"] == "label"


def test_entities_that_report_in_turn_are_separate_series():
    frame = make_readings(0, ["a"]).assign(time=pd.date_range("2024", periods=1500, freq="30min"))
    assert run_init(frame.assign(sensor=["a", "b"] * 750))["series"] == "sensor"


def test_a_status_or_a_persistent_label_is_no_entity():
    frame = make_readings(0, ["good", "suspect"]).rename(columns={"label": "quality"})
    assert "series" not in run_init(frame.assign(shift=np.where(frame["time"].dt.hour < 12, "early", "late")))


@pytest.mark.parametrize("minority_count", [1, 20, 450])
@pytest.mark.parametrize(
    ("name", "labels", "target"),
    [("Cur", ["usd", "eur"], "Amount"), ("Currency", ["Dollar", "Euro"], "Amount"), ("M", ["kg", "pcs"], "Qty")],
)
def test_sums_never_mix_currencies_or_units(minority_count, name, labels, target):
    frame = make_order_lines()[["OrderID", "OrderDate", "OrderQty"]].rename(columns={"OrderQty": target})
    frame[name] = np.random.default_rng(0).permutation(np.repeat(labels, [900 - minority_count, minority_count]))
    assert run_init(frame)["series"] == name
    assert "series: []" not in Path("data.yaml").read_text()


def test_a_currency_does_not_split_quantities():
    assert run_init(make_order_lines().assign(Currency=["usd", "eur"] * 450))["series"] == "ProductCode"


@pytest.mark.parametrize("filled_share", [0.05, 0.45, 0.9])
def test_the_time_column_is_the_filled_one(filled_share):
    frame = make_order_lines(has_clock_times=False)
    is_filled = np.random.default_rng(0).random(len(frame)) < filled_share
    frame.insert(0, "Reviewed", make_order_lines()["OrderDate"].where(is_filled))
    assert run_init(frame)["time"] == "OrderDate"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", [("unit", "cycle"), ("engine", "age")])
def test_an_id_or_step_counter_is_never_the_target(seed, names):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(20, 150, 8)
    columns = [np.repeat(np.arange(1, 9), lengths), np.concatenate([np.arange(length) + 1 for length in lengths])]
    config = run_init(pd.DataFrame(dict(zip(names, columns, strict=True))).assign(wear=rng.normal(size=lengths.sum())))
    assert (config["series"], config["time"], config["target"]) == (*names, "wear")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"OrderID": 5000 + np.arange(900)}, ["OrderID"]),
        ({"OrderID": 5000 + np.arange(900) // 2, "LineNo": np.arange(900) % 2 + 1}, ["OrderID", "LineNo"]),
        ({"OrderID": 5000 + np.arange(900) // 2, "ProductCode": ["a", "b"] * 450}, ["OrderID", "ProductCode"]),
        ({"Name": [f"#{1000 + index}" for index in range(900)]}, ["Name"]),
        ({"id": [f"ch_{index:04}x" for index in range(900)]}, ["id"]),
        ({"id": [f"ch_{index:04}x" for index in range(899)] + [""]}, None),
        ({"OrderID": 5000 + np.arange(900) // 2}, None),
        ({"id": np.arange(900) + 1}, None),
        ({"line_number": np.arange(900) + 1}, None),
        ({"CustomerID": [f"c{index}" for index in range(900)]}, None),
        ({"Cost": np.arange(900) * 7 + 1000}, None),
    ],
)
def test_a_key_is_proposed_only_for_filled_unique_ids(columns, expected):
    frame = make_order_lines()[["OrderDate", "ProductCode", "OrderQty"]]
    frame["OrderDate"] = frame["OrderDate"].to_numpy()[np.arange(900) // 2 * 2]
    config = run_init(frame.assign(**columns))
    assert (config["aggregate"], config.get("key")) == ("sum", expected)


@pytest.mark.parametrize("overlap", [0, 1, 200])
def test_overlapping_exports_get_a_key_and_count_every_row_once(overlap):
    lines = make_order_lines().assign(OrderID=5000 + np.arange(900))
    Path("exports").mkdir()
    lines[: 500 + overlap].to_csv("exports/1.csv", index=False)
    lines[500:].to_csv("exports/2.csv", index=False)
    experiment = load_config(forecaster.init("exports"), ()).experiment
    assert load_dataset(experiment).panel.targets.sum() == lines["OrderQty"].sum()


def test_overlapping_exports_without_a_key_get_the_merge_choices_as_comments(run_cli):
    lines = make_order_lines()[["OrderDate", "ProductCode", "OrderQty"]]
    exports = [lines[:600], lines[400:].drop(index=500)]
    Path("exports").mkdir()
    for index, rows in enumerate(exports):
        rows.to_csv(f"exports/{index}.csv", index=False)
    assert run_cli("init", "exports").code == 2
    text = Path("exports.yaml").read_text()
    assert not {"key", "merge"} & yaml.safe_load(text).keys()
    for strategy, rows in {"append": pd.concat(exports), "replace_range": lines.drop(index=500)}.items():
        Path("exports.yaml").write_text(text.replace(f"# merge: {strategy}", f"merge: {strategy}"))
        assert load_dataset(load_config("exports.yaml", ()).experiment).panel.targets.sum() == rows["OrderQty"].sum()


def test_absent_is_always_written():
    assert run_init(make_weekly_series(60))["absent"] == "missing"
    assert run_init(make_order_lines())["absent"] == "zero"


def test_a_sentinel_is_listed_as_missing():
    frame = make_weekly_series(90)
    frame.loc[[10, 40, 70], "y"] = -999
    assert run_init(frame)["missing_values"] == [-999]


def test_serial_dates_as_headers_set_the_date_format():
    frame = pd.DataFrame(np.random.default_rng(0).integers(20, 90, (2, 60)), columns=44000 + np.arange(60))
    frame.insert(0, "id", ["north", "south"])
    config = run_init(frame, series="id")
    assert (config["read"], config["frequency"]) == ({"date_format": "excel"}, "D")


def test_the_key_of_a_partly_read_file_is_a_comment(monkeypatch):
    def raise_size_limit_error(*_):
        raise SizeLimitError("data.csv is too large.")

    monkeypatch.setattr("forecaster.workflows.init.read_table", raise_size_limit_error)
    assert "key" not in run_init(make_order_lines().assign(OrderID=5000 + np.arange(900)))
    assert "# key: [OrderID]" in Path("data.yaml").read_text()


@pytest.mark.parametrize("name", ["Order ID", "Belegnummer", "MPRN"])
@pytest.mark.parametrize("numbers", [1800001001 + np.arange(900), 5412345671001 + np.arange(900), 10012345678])
def test_dates_outrank_long_integers(name, numbers):
    frame = make_order_lines(has_clock_times=False)[["OrderDate", "ProductCode", "OrderQty"]]
    frame.insert(0, name, numbers)
    assert run_init(frame)["time"] == "OrderDate"
    assert "# time:" not in Path("data.yaml").read_text()


@pytest.mark.parametrize("name", ["ts", "event_time", "created_at"])
def test_epoch_times_with_a_time_name_compete_with_dates(name):
    frame = make_weekly_series(60).assign(date=["2020-01-01", "2020-02-01"] * 30)
    frame.insert(0, name, 1704067200 + 3600 * np.arange(60))
    assert run_init(frame)["time"] == name


def test_a_constant_date_is_not_the_time():
    frame = make_weekly_series(60).assign(
        date="2024-06-30", year=2000 + np.arange(60) // 12, month=np.arange(60) % 12 + 1
    )
    assert run_init(frame)["time"] == ["year", "month"]


@pytest.mark.parametrize("name", ["EAN", "GTIN-13", "UPC", "ASIN"])
def test_a_trade_item_number_is_the_series(name):
    frame = make_order_lines()[["OrderDate", "OrderQty"]]
    frame.insert(0, name, 4006381333041 + np.arange(900) % 3)
    assert run_init(frame)["series"] == name


@pytest.mark.parametrize("header", [False, ["Jahr", "Name", "y"], ["Anno", "Mese", "y"]])
@pytest.mark.parametrize(
    "months",
    [
        "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    ],
)
def test_years_beside_month_names_are_a_monthly_time(header, months):
    frame = pd.DataFrame(
        {"year": 2015 + np.arange(60) // 12, "month": months.split() * 5, "y": make_weekly_series(60)["y"]}
    )
    config = run_init(frame, header=header)
    assert (len(config["time"]), config["frequency"], config.get("series")) == (2, "MS", None)


@pytest.mark.parametrize("name", ["Sales Price", "Rate", "Einzelpreis"])
def test_a_price_is_never_the_series(name):
    frame = make_order_lines()[["OrderDate", "OrderQty"]].assign(**{name: [4.5, 12, 29.9] * 300})
    config = run_init(frame.sort_values([name, "OrderDate"]))
    assert (config["target"], config.get("series")) == ("OrderQty", None)


@pytest.mark.parametrize(("series", "expected"), [(None, "OrderQty"), ("ProductCode", "OrderQty"), ("Store", "Sales")])
def test_a_quantity_outranks_an_amount_for_items(series, expected):
    frame = make_order_lines().assign(Sales=lambda frame: frame["OrderQty"] * frame["UnitPrice"])
    assert run_init(frame, series=series)["target"] == expected


def test_a_stock_level_does_not_outrank_sales():
    frame = make_long_table(np.random.default_rng(0).poisson(9, (4, 60))).rename(columns={"y": "sales", "id": "sku"})
    assert run_init(frame.assign(stock_qty=frame["sales"] + 5))["target"] == "sales"


@pytest.mark.parametrize("order_id", ["Transaction ID", "amazon-order-id"])
@pytest.mark.parametrize(("series", "expected"), [(None, "SKU"), ([], "SKU"), ("Item", "Item")])
def test_the_key_has_the_item_column_of_the_series_or_else_the_item_code(order_id, series, expected):
    frame = make_order_lines()[["OrderID", "OrderDate", "OrderQty"]].rename(columns={"OrderID": order_id})
    frame = frame.assign(Item=["Mug", "Latte"] * 450, SKU=["A1", "A2"] * 450)
    assert run_init(frame, series=series)["key"] == [order_id, expected]


def test_long_integers_in_the_first_column_rank_last_as_the_target():
    frame = make_weekly_series(60).rename(columns={"y": "Verbrauch"})
    frame.insert(0, "Belegnummer", 1800001001 + 7 * np.arange(60))
    assert run_init(frame)["target"] == "Verbrauch"
