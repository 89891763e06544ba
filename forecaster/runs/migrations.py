"""Migrates the artifacts of earlier releases to the current format, in memory. A finished run is never rewritten."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

FORMAT_VERSION = 3
StoredContent = dict[str, Any]
ArtifactName = Literal["record", "config", "model", "data", "scales", "source"]

TRAINING_DEFAULTS_V1 = {"optimizer": "adam", "learning_rate": 1e-3, "weight_averaging": 0.0, "refit": "afresh"}
MAE_MODELS_V1 = ("auto", "dlinear", "nbeats", "nhits", "tide", "tcn", "tsmixer", "patchtst")
WINDOW_SCALE_FLOOR_V2 = 0.1
PRETRAINED_NAME_V2 = "amazon/chronos-2"


def migrate_artifact(artifact_name: ArtifactName, version: int, content: StoredContent) -> StoredContent:
    """Migrate `content`, the artifact `artifact_name` in format `version`, to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        content = MIGRATIONS[source_version].get(artifact_name, dict)(content)
    return content


def _migrate_record_v1(record: StoredContent) -> StoredContent:
    """Derive `request` from `settings`, which format 1 stored only in unfinished runs."""
    return record | {"request": _migrate_config_v1(record["settings"])} if "settings" in record else record


def _migrate_config_v1(config: StoredContent) -> StoredContent:
    """Make explicit the format 1 defaults that have since changed."""
    training = config["training"]
    if config["model"]["type"] == "ensemble":
        # Format 1 stored these defaults explicitly, and they would override the defaults of an `auto` member.
        training = {key: value for key, value in training.items() if TRAINING_DEFAULTS_V1.get(key) != value}
    return _add_default_losses_v1(_migrate_settings_v1(config | {"training": training}), config)


def _migrate_settings_v1(settings: StoredContent) -> StoredContent:
    covariates = settings["covariates"] | {"like_days": False}
    covariates |= {"step_label": "start"} if covariates.get("holidays") else {}
    return settings | {"point": "median", "absent": "missing", "cycles": [], "covariates": covariates}


def _add_default_losses_v1(section: StoredContent, config: StoredContent) -> StoredContent:
    """Set the loss of `section`, a config or a member. `linear` and the classic networks defaulted to MSE."""
    model = section["model"]
    training = section.get("training", {})
    if model["type"] == "ensemble":
        return section | {
            "model": model | {"members": [_add_default_losses_v1(member, config) for member in model["members"]]}
        }
    had_pinball = (
        model["type"] != "linear" and config["quantiles"] and section.get("strategy", config["strategy"]) == "direct"
    )
    if model["type"] in MAE_MODELS_V1 or had_pinball or "loss" in training | config["training"]:
        return section
    return section | {"training": training | {"loss": "mse"}}


def _migrate_model_v1(stored_model: StoredContent) -> StoredContent:
    bounds = {"floored": stored_model["non_negative"], "lifted_by": "latest"}
    postprocessors = {"reconciliation": None, "calibration": None, "stretches": stored_model["calibration"]}
    return {
        "model": _migrate_fitted_model_v1(stored_model["experiment"], stored_model["model"]),
        "bounds": bounds,
        "borrows": False,
        "starts": None,
        **postprocessors,
    }


def _migrate_fitted_model_v1(settings: StoredContent, state: StoredContent) -> StoredContent:
    return {"settings": _migrate_settings_v1(settings), "revision": 1, "state": _migrate_model_state_v1(state)}


def _migrate_model_state_v1(state: StoredContent) -> StoredContent:
    if "inner" in state:
        return state | {"inner": _migrate_model_state_v1(state["inner"]), "lift": None, "heeds_signs": False}
    if "members" in state:
        member_weights = np.column_stack([state["weights"]] * 2)
        weights = {"points": member_weights, "medians": member_weights, "spreads": np.sqrt(member_weights)}
        members = [_migrate_fitted_model_v1(member["experiment"], member["state"]) for member in state["members"]]
        return state | {"members": members, "weights": weights}
    if "shape" in state:
        state = state | {"shape": state["shape"] | {"adds_mean": False, "issued": []}}
    if "epochs_run" in state:
        # Format 1 stored one flat weight vector. Splitting and naming it requires the built network.
        return state | {"weights": {}, "unnamed_weights": state["weights"], "probe": None, "graph": None}
    if "alpha" in state:
        return state | {"alphas": [state["alpha"]]}
    return state or {"identity": None, "used": None, "is_halved": False, "is_joint": False}


def _migrate_data_v1(panel: StoredContent) -> StoredContent:
    """Add the missing keys. `end` is None because format 1 forecast each series from its own last observation."""
    timeline = panel["timeline"] | {"is_resampled": False, "hours": None}
    return panel | {
        "timeline": timeline,
        "keys": [],
        "levels": [],
        "end": None,
        "closed": [],
        "units": [],
        "pending": {},
        "issues": [],
    }


def _migrate_scales_v1(scales: StoredContent) -> StoredContent:
    return scales | {"scale": np.stack([scales["scale"], np.full_like(scales["scale"], np.nan)])}


def _migrate_record_v2(record: StoredContent) -> StoredContent:
    return record | {"request": _migrate_config_v2(record["request"])} if record.get("request") else record


def _migrate_config_v2(section: StoredContent) -> StoredContent:
    """Name the model that `pretrained: true` meant, in `section`, a config or a member."""
    model = section.get("model")
    if not isinstance(model, dict):
        return section
    if model.get("type") == "ensemble":
        model = model | {"members": list(map(_migrate_config_v2, model["members"]))}
    if model.get("type") == "auto" and model.get("pretrained") is True:
        model = model | {"pretrained": PRETRAINED_NAME_V2}
    return section | {"model": model}


def _migrate_model_v2(state: StoredContent) -> StoredContent:
    model = _migrate_fitted_model_v2(state["model"])
    bounds = state["bounds"] | {"structural_zeros": False}
    if calibration := state["calibration"]:
        error_scale = calibration["sizes"] | {"floors_short_series": False}
        calibration = calibration | {"sizes": error_scale, "paths": None, "mean_shifts": None}
    new_components: StoredContent = {"preprocessors": {}, "covariate_ranges": None}
    return state | {"model": model, "bounds": bounds, "calibration": calibration} | new_components


def _migrate_fitted_model_v2(model: StoredContent) -> StoredContent:
    """Keep the holiday names that the model was fitted on, with suffixes such as "(estimated)"."""
    covariates = model["settings"].get("covariates", {}) | {"normalizes_holiday_names": False}
    settings = _migrate_config_v2(model["settings"]) | {"covariates": covariates}
    return model | {"settings": settings, "state": _migrate_model_state_v2(model["state"])}


def _migrate_model_state_v2(state: StoredContent) -> StoredContent:
    """Keep covariates unsaturated, networks without curves, and the floor on a window's scale at that of format 2."""
    if "inner" in state:
        return state | {"inner": _migrate_model_state_v2(state["inner"])}
    if "members" in state:
        return state | {"members": list(map(_migrate_fitted_model_v2, state["members"]))}
    if "encoder" in state:
        state = state | {"encoder": state["encoder"] | {"saturation_limits": None}}
    if "shape" in state:
        state = {"effects": None} | state | {"shape": state["shape"] | {"scale_floor": WINDOW_SCALE_FLOOR_V2}}
    return state


MIGRATIONS: dict[int, dict[ArtifactName, Callable[[StoredContent], StoredContent]]] = {
    1: {
        "record": _migrate_record_v1,
        "config": _migrate_config_v1,
        "model": _migrate_model_v1,
        "data": _migrate_data_v1,
        "scales": _migrate_scales_v1,
    },
    # Format 3 also adds files, which `source_migration` derives for earlier runs.
    2: {"record": _migrate_record_v2, "config": _migrate_config_v2, "model": _migrate_model_v2},
}
"""By source format version and artifact: the function that migrates it to the next version."""
