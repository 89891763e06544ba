"""Shared by the tests that pass Keras objects to `train`."""

from tests.helpers import TINY_MLP_SETTINGS

BASE_CONFIG = TINY_MLP_SETTINGS | {"target": "y", "horizon": 2, "callbacks": {"early_stopping": False}}
