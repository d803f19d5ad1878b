"""The actor's frame stacks, and the replay's, which are put together from its links."""

import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Rule

import dqn_cli
from dqn_cli import ReplayBuffer


@given(
    st.integers(2, 5), st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=20)
)
def test_the_learner_gets_the_stacks_that_the_actor_saw(frames, script):
    """Whether a step ends its episode is apart from whether it is terminal, as with a lost life."""
    actor, seen = Rule(None, frames), []
    replay = ReplayBuffer(100, {"x": spaces.Discrete(999)}, frame_stack=frames)
    actor.see(now := {"x": np.array([0])})
    for time, (terminal, ended) in enumerate(script, 1):
        seen.append(actor.inputs["x"][0].tolist())
        later = {"x": np.array([time])}
        replay.extend(now, [time - 1], [0.0], [terminal], later, [0] * ended, [True])
        actor.see(now := later)
        if ended:
            actor.restart(now := {"x": np.array([100 + time])}, [0])
    batch = replay.sample(100)
    assert batch.observations["x"].tolist() == [seen[action] for action in batch.actions]
    assert (batch.discounts == 0).tolist() == [script[action][0] for action in batch.actions]


def test_every_documented_name_is_what_it_says():
    from dqn_cli.exact import solve
    from dqn_cli.export import export
    from dqn_cli.video import record

    functions = [solve, export, record, *(getattr(dqn_cli, name) for name in dqn_cli.__all__)]
    assert [f.__name__ for f in functions] == ["solve", "export", "record", *dqn_cli.__all__]
