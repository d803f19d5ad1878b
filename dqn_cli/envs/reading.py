"""Decide how the network reads an environment's spaces."""

from gymnasium import Space
from msgspec.structs import replace

from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.lists import find_list, looks_like_a_list
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.envs.random_play import Play
from dqn_cli.envs.survey import with_boards
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings


def as_declared(observation_space: Space, action_space: Space, settings: Settings) -> Spaces:
    """What the spaces alone say."""
    of_actions = settings.read_actions if settings.can_learn_parts else "joint"
    actions = ActionLayout.of(action_space, settings.discretize, of_actions)
    of_matrices = "list" if settings.network_gives_values else _asked_for(settings)
    observations = ObservationLayout.of(
        observation_space,
        settings.network,
        lambda box: looks_like_a_list(box, actions, of_matrices),
    )
    return Spaces(observations, actions)


def with_structure(
    observation_space: Space, play: Play, spaces: Spaces, settings: Settings, like: Spaces | None
) -> Spaces:
    """Add boards and a list. Only a new network's are found by playing."""
    asked_for, layout = _asked_for(settings), spaces.observations
    if like:
        layout = layout.with_boards_of(like.observations)
    elif asked_for in ("auto", "board"):
        layout = with_boards(observation_space, play, spaces, insist=asked_for == "board")
    if asked_for == "board" and not layout.boards:
        raise InputError("The observation holds no board: give it a Box of [height, width].")
    return replace(spaces, observations=layout, items=find_list(layout, spaces.actions, asked_for))


def _asked_for(settings: Settings) -> str:
    """A network that the user has chosen reads the observation in its own way."""
    return settings.read_observations if settings.network == "auto" else "plain"
