"""Parses the stock file of `order` and `simulate`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pandas as pd

from forecaster.config.inventory import Inventory
from forecaster.config.training import MAX_STEPS
from forecaster.errors import InputError, truncate_text
from forecaster.ingestion.auxiliary_tables import AuxiliaryTable, read_auxiliary_table
from forecaster.ingestion.base.numbers import infer_decimal_mark, parse_numbers
from forecaster.ingestion.parsing.identifiers import parse_series_ids
from forecaster.ingestion.parsing.schema import DataSchema
from forecaster.ingestion.sources.files import DataLike

STEP_COLUMNS = ("lead_time", "review_period")


@dataclass(frozen=True)
class ColumnRule:
    is_valid: Callable[[np.ndarray], np.ndarray]
    expectation: str


def _make_step_rule(minimum: int) -> ColumnRule:
    return ColumnRule(
        lambda values: (values >= minimum) & (values <= MAX_STEPS) & (values % 1 == 0),
        f"a whole number of steps from {minimum} to {MAX_STEPS:,}, without a unit",
    )


NON_NEGATIVE_RULE = ColumnRule(lambda values: values >= 0, "a quantity of 0 or more")
COLUMN_RULES = {
    "on_hand": ColumnRule(np.isfinite, "the quantity in stock, or 0"),
    "on_order": NON_NEGATIVE_RULE,
    "lead_time": _make_step_rule(0),
    "review_period": _make_step_rule(1),
    "service_level": ColumnRule(lambda values: (values > 0) & (values < 1), "a probability such as 0.95 or 95%"),
    "pack_size": NON_NEGATIVE_RULE,
    "min_order": NON_NEGATIVE_RULE,
}


@dataclass(frozen=True)
class StockTable:
    source: AuxiliaryTable
    ids: list[str]
    columns: dict[str, np.ndarray]
    """Every column of `COLUMN_RULES`, shape [row], with defaults for empty cells."""
    notices: list[str]


def get_stock_defaults(inventory: Inventory | None) -> dict[str, float | None]:
    """Return the value of an empty cell in each column. It is None if the column has no default."""
    return {"on_hand": 0, "on_order": 0, "pack_size": np.nan, "min_order": 0, **dict(inventory or Inventory())}


def read_stock_table(data: DataLike, schema: DataSchema, known_ids: Collection[str], needs_on_hand: bool) -> StockTable:
    """Read and validate a stock file.

    Args:
        data: The table.
        schema: The run's schema, which gives the id columns and the `inventory` defaults.
        known_ids: The run's series, whose spelling of accents the ids take.
        needs_on_hand: Whether every row must have `on_hand`.
    Raises:
        InputError: If a column is missing, a cell is invalid, or a product has two rows.
    """
    experiment = schema.experiment
    defaults = get_stock_defaults(experiment.inventory) | ({"on_hand": None} if needs_on_hand else {})
    required_columns = [*experiment.series, *["on_hand"] * needs_on_hand]
    optional_columns = [name for name in COLUMN_RULES if name not in required_columns]
    table = read_auxiliary_table(data, "stock", schema, required_columns, optional_columns)
    if not len(table.raw):
        raise InputError(f"{table.raw.source_name} has no product.", code="empty_table", remedy="Add a row for each.")
    if defaults["lead_time"] is None and "lead_time" not in table.spelling:
        remedy = "Add it, in steps, or train with a default, as in `inventory: {lead_time: 2}`."
        raise InputError(f"{table.raw.source_name} has no column lead_time.", code="missing_column", remedy=remedy)
    labels, codes = parse_series_ids(table.raw, [table.spelling[name] for name in experiment.series], known_ids)
    table.reject_rows(
        pd.Index(codes).duplicated(), "this product has an earlier row.", "duplicate_series", "Combine them into one."
    )
    decimal = infer_decimal_mark(table.raw, [table.spelling[name] for name in COLUMN_RULES if name in table.spelling])
    columns, notices = {}, []
    for name in COLUMN_RULES:
        values = np.full(len(table.raw), np.nan)
        if name in table.spelling:
            values, unit, column_notices = parse_numbers(table.raw, table.spelling[name], decimal)
            notices += column_notices
            if name == "service_level":
                is_percentage = ["%" in normalize("NFKC", text) for text in table.get_texts(name)]
                values = np.where(is_percentage, values / 100, values)
            _validate_column(table, name, values, unit, defaults[name] is None)
        # Business systems export a pack size of 0 for a product without packs.
        is_empty = np.isnan(values) | ((values == 0) & (name == "pack_size"))
        columns[name] = np.where(is_empty, defaults[name] or 0, values).astype(int if name in STEP_COLUMNS else float)
    return StockTable(table, [labels[code] for code in codes], columns, notices)


def _validate_column(table: AuxiliaryTable, name: str, values: np.ndarray, unit: str | None, is_required: bool) -> None:
    rule = COLUMN_RULES[name]
    # "14 days" must not pass for 14 weeks.
    has_forbidden_unit = bool(unit) and name in STEP_COLUMNS
    is_invalid = np.where(np.isnan(values), is_required, ~rule.is_valid(values) | has_forbidden_unit)
    if is_invalid.any():
        text = table.get_texts(name)[is_invalid.argmax()]
        problem = f'{name} is "{truncate_text(text)}".' if text else f"{name} is empty."
        table.reject_rows(is_invalid, problem, "invalid_stock_value", f"Give {rule.expectation}.")
