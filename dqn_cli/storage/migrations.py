"""Bring the description in a file of an older format version up to date. No tensor changes."""

from typing import Any


def upgrade(kind: str, version: int, about: Any) -> Any:
    if version < 2 and kind == "checkpoint":
        _checkpoint_from_1(about)
    if version < 2 and kind == "state":
        _state_from_1(about["state"])
    return about


def _checkpoint_from_1(about: dict[str, Any]) -> None:
    if about["settings"].get("best_by", "return") != "return":
        about["trial"] = None  # version 1 scored a missing number as 0


def _state_from_1(state: dict[str, Any]) -> None:
    referee = state.pop("referee")
    judge, best = referee["judge"], referee["best"]
    if best:
        best["about"]["trial"] = judge["best"]
        _checkpoint_from_1(best["about"])
    steps = judge["last_steps"]
    standing = {"due": judge["due"], "validated_at": steps, "leapt_at": steps}
    state["validation"] = {"standing": standing, "best": best, "goal": None}
    state["metrics"] = {"rows": None, "pending": state.pop("pending")}  # its rows are in its logs
    state["episodes"]["finished"] = []
    state["agent"]["learner"]["readings"] = []
