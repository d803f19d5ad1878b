"""Bring a file of an older format version up to date, as it is read."""

from typing import Any

import numpy as np

from dqn_cli.settings.schema import AS_IN_FORMAT_1


def upgrade(kind: str, version: int, about: Any, arrays: dict[str, np.ndarray]) -> Any:
    if version < 2 and kind == "checkpoint":
        _checkpoint_from_1(about)
    if version < 2 and kind == "state":
        state = about["state"]
        state["settings"] |= AS_IN_FORMAT_1
        state["held_out"] = None
        _validation_from_1(state)
        _agent_from_1(state["agent"], state["episodes"], arrays)
        state["metrics"] = {"columns": [], "table": None, "pending": state.pop("pending")}
    return about


def _checkpoint_from_1(about: dict[str, Any]) -> None:
    about["settings"] |= AS_IN_FORMAT_1
    if about["settings"].get("best_by", "return") != "return":
        about["trial"] = None  # version 1 scored a missing number as 0


def _validation_from_1(state: dict[str, Any]) -> None:
    referee = state.pop("referee")
    judge, best = referee["judge"], referee["best"]
    if best:
        best["about"]["trial"] = judge["best"]
        _checkpoint_from_1(best["about"])
        best = [best["weights"], best["about"]]
    steps = judge["last_steps"]
    standing = {"due": judge["due"], "validated_at": steps, "leapt_at": steps}
    state["validation"] = {"standing": standing, "best": best, "goal": None}


def _agent_from_1(
    agent: dict[str, Any], episodes: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    agent["actor"] = {"inputs": (stacks := episodes["observations"])}
    arrays |= {f"newest/{field}": arrays[name["$array"]][:, -1] for field, name in stacks.items()}
    episodes["observations"] = {field: {"$array": f"newest/{field}"} for field in stacks}
    if all(arrays[name["$array"]].shape[1] == 1 for name in stacks.values()):
        agent["actor"] = {"inputs": episodes["observations"]}  # a single frame is no stack
    episodes["finished"], agent["search"], agent["rehearsals"] = [], None, 0
    learner = agent["learner"]
    learner |= zip(("updates", "syncs", "clock", "blocks"), learner.pop("counters"), strict=True)
    scales = learner.pop("calibration")
    learner["scaling"] = {
        "due": scales["due"],
        "outputs_fitted": scales["rewarded"],
        "fits_inputs": scales["fit_inputs"],
        "head": [scales["unit"], scales["support"]],
    }
    learner |= {"sampler": learner["sampler"] or None, "readings": []}
