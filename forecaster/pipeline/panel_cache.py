"""Caches a result that takes a pass over all rows of a panel, and that each split's forecast needs again."""

import weakref
from collections.abc import Callable
from dataclasses import fields, replace

from forecaster.core.panel import Panel


class PanelCache[Result]:
    """Holds a result for each panel, for as long as that panel exists. Shallow copies of a panel share its result."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], tuple[weakref.ref[Panel], Result]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get_or_compute(self, panel: Panel, compute: Callable[[Panel], Result]) -> Result:
        key = tuple(id(getattr(panel, field.name)) for field in fields(panel))
        if entry := self._entries.get(key):
            return entry[1]
        cache_reference = weakref.ref(self)

        def remove_entry(_: weakref.ref[Panel]) -> None:
            if cache := cache_reference():
                cache._entries.pop(key, None)

        # The result may refer to its panel. That must be a copy, or the entry would keep `panel` in memory.
        result = compute(replace(panel))
        self._entries[key] = weakref.ref(panel, remove_entry), result
        return result
