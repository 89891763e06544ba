from pathlib import Path
from types import SimpleNamespace

import pytest

from forecaster.comparison.candidate_labels import build_candidate_labels
from forecaster.comparison.candidates import Candidate


def make_candidate(path, model, request=None, derived=None, name="config"):
    run = SimpleNamespace(
        path=Path(path),
        experiment=SimpleNamespace(model=SimpleNamespace(label=model)),
        record=SimpleNamespace(name=name, request=request or {}),
    )
    return Candidate(path, run, None, {"model.type": model} | (derived or {}) | (request or {}))


CASES = {
    "linear|ets": [make_candidate("a", "linear", {"n_steps": 3}), make_candidate("b", "ets")],
    "mlp n_steps=3|mlp n_steps=7|ets": [
        make_candidate("a", "mlp", {"n_steps": 3}, {"scaling": "window"}),
        make_candidate("b", "mlp", {"n_steps": 7}, {"scaling": "standard"}),
        make_candidate("c", "ets"),
    ],
    "mlp units=[8] epochs=1|mlp units=[8] epochs=2|mlp units=[4] epochs=2": [
        make_candidate("a", "mlp", {"training.epochs": epochs, "model.units": [units]})
        for epochs, units in [(1, 8), (2, 8), (2, 4)]
    ],
    "ets (old)|ets (new)": [make_candidate("a", "ets", name="old"), make_candidate("b", "ets", name="new")],
    "ets (1-config)|ets (2-config)": [make_candidate(f"runs/{number}-config", "ets") for number in (1, 2)],
    "f.csv (a/f.csv)|f.csv (b/f.csv)|g.csv": [Candidate(path, None, None) for path in ("a/f.csv", "b/f.csv", "g.csv")],
}


@pytest.mark.parametrize("expected", CASES)
def test_labels_have_only_what_distinguishes_the_candidates(expected):
    assert build_candidate_labels(CASES[expected]) == expected.split("|")
