import weakref
from dataclasses import replace

from forecaster.pipeline.panel_cache import PanelCache
from tests.helpers import make_job, make_weekly_series


def test_result_is_computed_once_per_panel_and_is_freed_with_it():
    cache = PanelCache()
    first_panel = make_job(make_weekly_series(60), model="naive").panel
    second_panel = replace(first_panel, targets=first_panel.targets + 1)
    results = [cache.get_or_compute(panel, lambda panel: [panel]) for panel in (first_panel, second_panel)]
    assert cache.get_or_compute(replace(first_panel), list) is results[0]
    assert cache.get_or_compute(second_panel, list) is results[1]
    assert results[1][0].targets is second_panel.targets
    targets_reference = weakref.ref(second_panel.targets)
    del second_panel, results
    assert targets_reference() is None
