"""Play a policy's whole episodes in worker processes, with no message at each step."""

import itertools
import time
from collections.abc import Sequence

from dqn_cli.agent.actor import Actor
from dqn_cli.agent.q_function import QFunction
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import LocalGroup, Spaces
from dqn_cli.envs.seeds import seeded_globals
from dqn_cli.envs.workers import WorkerGroup
from dqn_cli.inference.policy import Policy
from dqn_cli.inference.rollout import play
from dqn_cli.storage.checkpoint import Checkpoint

_built: dict[LocalGroup, QFunction] = {}  # in a worker, whose policies all have one architecture


def play_apart(
    policy: Checkpoint,
    spaces: Spaces,
    group: WorkerGroup,
    seeds: Sequence[int],
    step_cap: int,
    deadline: float,
) -> list[Episode]:
    """What `play` gives, since the compiled engine gives a row the same bits in any batch."""
    count = min(group.workers, len(seeds))
    shares = [(policy, spaces, seeds[i::count], step_cap, deadline) for i in range(count)]
    in_order = itertools.chain(*itertools.zip_longest(*group.call(_play_share, shares)))
    return list(itertools.takewhile(bool, in_order))


def _play_share(
    group: LocalGroup,
    policy: Checkpoint,
    spaces: Spaces,
    seeds: Sequence[int],
    step_cap: int,
    deadline: float,
) -> list[Episode]:
    if group not in _built:
        _built[group] = Policy(policy, engine="compiled").q
    q = _built[group]
    q.engine.load("online", policy.weights)
    q.head.restore(policy.about.head)
    actor = Actor(q, spaces, "online")
    with seeded_globals(seeds[0]):
        return play(actor, group, seeds, step_cap, lambda: time.monotonic() < deadline)
