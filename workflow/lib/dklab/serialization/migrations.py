"""Bringing the state of an older file up to the current format. The keys are in schema.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = ["migrate_model"]

FORMAT_1_JITTER = 1e-11 - 1e-14  # what format 1 added to each noise floor, beyond today's minimum


def migrate_model(model: dict[str, Any], version: int) -> None:
    """Upgrade a {"class", "state"} pair of format `version`, in place."""
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(model)


def _migrate_from_format_1(model: dict[str, Any]) -> None:
    """Format 2 adds warps, bounds and structure; without them a model predicts as it did."""
    state = model["state"]
    if model["class"] == "TableModel":
        _migrate_from_format_1(state["estimator"])
        estimator = state["estimator"]["state"]
        estimator["columns"], estimator["has_names"] = state["columns"], True
        estimator["targets"][0]["table"] = {key: state[key] for key in ("encoding", "support")}
        return
    names = state["names"] or [f"x{index}" for index in range(state["inputs"])]
    state["columns"] = [{"name": name, "kind": "number"} for name in names]
    state["has_names"] = bool(state["names"])
    identity = {"recipes": [{"flag_missing": False, "fill": 0.0, "cycles": []}] * len(names)}
    state["is_target_2d"] = False
    if model["class"] == "GPRegressor":
        state["settings"]["structure"] = "ard"
    unbounded = np.array([-np.inf, np.inf])
    for target in state["targets"]:
        # Boosting has no "support_" of its own, and was only saved inside a TableModel.
        target["table"] = {"encoding": identity, "support": target.get("support_")}
        target["outlier_indices"] = np.zeros(0, int)
        target["target_support"] = {"hard": unbounded, "soft": unbounded, "mean": 0.0}
        target["trend_gradients"] = np.zeros(state["inputs"])
        if model["class"] == "BoostingRegressor":
            target["input_bounds"] = np.repeat(unbounded[:, None], state["inputs"], 1)
            continue
        target["variance_sharing"] = None
        target["structure"] = "one joint kernel"
        target["is_approximate"] = target["families_"][0]["tensors"]["inner"] is not None
        for component in target["families_"]:
            component["noise_floor"] += FORMAT_1_JITTER
            component["transform"] = {
                "input_warp": None,
                "target_warp": None,
                "input_columns": None,
                "log_smearing": 0.0,
            }


MIGRATIONS: list[Callable[[dict[str, Any]], None]] = [_migrate_from_format_1]
