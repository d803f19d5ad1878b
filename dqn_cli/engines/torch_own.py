"""The user's own torch module: one that makes features, or one that gives the Q-values itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn_cli import usercode
from dqn_cli.engines.architecture import Architecture
from dqn_cli.envs.observations import Leaf, ObservationLayout, Observations
from dqn_cli.errors import InputError
from dqn_cli.usercode import Name


def encoder(make: Callable[..., nn.Module], shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """A module that turns inputs of `shape` into features, and how many it makes."""
    module = make(shape).eval()
    return module, module(torch.zeros(2, *shape))[0].numel()


def own_encoder(factory: Name, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    make = usercode.load(factory)
    try:
        return encoder(make, shape)
    except Exception as error:
        raise InputError(
            f"{factory} must take an input shape, here {shape}, and return a torch module that "
            f"maps a batch of such inputs to features.\n{usercode.blame(error, 'It')}"
        ) from error


class OwnValues(nn.Module):
    """Gives the user's module each array in its own shape, and by name if there are several."""

    def __init__(self, factory: Name, layout: ObservationLayout, a: Architecture) -> None:
        super().__init__()
        self._layout, self._frames, self._outputs = layout, a.frame_stack, (a.actions, a.atoms)
        frames = (a.frame_stack,) if a.frame_stack > 1 else ()
        self._shapes = {leaf: (*frames, *leaf.shape) for leaf in layout.leaves}
        self._shapes |= {layout.members[name][0]: shape for name, shape in a.images.items()}
        first_rows = torch.as_tensor(layout.categories.first_rows)
        self.register_buffer("first_rows", first_rows, persistent=False)
        make, shape, count = usercode.load(factory), _by_name(self._shapes), a.actions * a.atoms
        examples = {
            leaf: torch.zeros(2, *each, dtype=torch.long if leaf.kind == "indices" else None)
            for leaf, each in self._shapes.items()
        }
        try:
            self.module = make(shape, count).eval()
            self.module(_by_name(examples)).reshape(2, count)
        except Exception as error:
            raise InputError(
                f"{factory} must take an input shape and a number of outputs, here {shape} and "
                f"{count}, and return a torch module that maps a batch of such inputs to so many "
                f"Q-values each.\n{usercode.blame(error, 'It')}"
            ) from error

    def forward(self, inputs: Observations, numbers: Any, pictures: dict[str, Tensor]) -> Tensor:
        """[rows, actions, atoms], from scaled numbers and pictures."""
        layout = self._layout
        arrays = {layout.members[name][0]: pixels for name, pixels in pictures.items()}
        for kind in layout.members.keys() - pictures.keys():
            leaves = layout.members[kind]
            field = numbers if kind == "numbers" else inputs[kind].long()
            field = field.reshape(-1, self._frames, *layout.fields[kind].shape)
            if kind == "indices":
                field = field - self.first_rows
            for leaf, values in zip(leaves, field.split([x.size for x in leaves], 2), strict=True):
                arrays[leaf] = values.reshape(-1, *self._shapes[leaf]).contiguous()
        ordered = {leaf: arrays[leaf] for leaf in layout.leaves}
        return self.module(_by_name(ordered)).reshape(-1, *self._outputs)


def _by_name(given: dict[Leaf, Any]) -> Any:
    first, *others = given
    return {x.key: value for x, value in given.items()} if first.path or others else given[first]
