import pytest

import forecaster
from forecaster.storage import load_state, save_state
from tests.helpers import make_weekly_series


@pytest.mark.parametrize("depth", ["the model", "a member"])
def test_model_file_that_differs_from_the_config_is_rejected(depth):
    run = forecaster.train({"target": "y", "model": {"type": "ensemble", "members": ["naive"]}}, make_weekly_series(30))
    state = load_state(run.path / "model.npz")
    model = state["model"] if depth == "the model" else state["model"]["state"]["members"][0]
    model["settings"]["model"] = {"type": "pretrained", "name": "someone/else"}
    save_state(run.path / "model.npz", state)
    with pytest.raises(forecaster.InputError, match=r"damaged run: model\.npz"):
        forecaster.predict(run)
