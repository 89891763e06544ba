"""Comparison and sort keys for column names and identifiers."""

import re
import unicodedata
from collections.abc import Iterable


def normalize_name(name: str) -> str:
    """Return the key under which column names match: `name` without letter case, spacing or a leading #."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def count_matching_names(cells: Iterable[str], names: Iterable[str]) -> int:
    """Return how many of `names` occur among `cells`, after normalization."""
    keys = set(map(normalize_name, names))
    return len(keys.intersection(map(normalize_name, filter(None, cells)))) if keys else 0


def get_natural_sort_key(text: str) -> tuple[str, str]:
    """Return a sort key that puts store2 before store10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text), text
