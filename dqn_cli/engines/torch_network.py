"""The Q-network as a torch module."""

import copy
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.engines import torch_convolutions
from dqn_cli.engines.architecture import Architecture, Items, through_knees
from dqn_cli.engines.kernels import ITEM_WIDTH
from dqn_cli.engines.torch_own import OwnValues, encoder, own_encoder
from dqn_cli.envs.observations import Observations
from dqn_cli.errors import InputError

INPUT_LIMIT = 10.0


class Linear(nn.Module):
    """Fully connected, with factorised Gaussian noise if `noisy` (Fortunato et al. 2018)."""

    def __init__(self, fan_in: int, width: int, noisy: bool) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.zeros(width, fan_in)),
            nn.Parameter(torch.zeros(width)),
        )
        self.noisy = noisy and fan_in > 0
        if self.noisy:
            self.weight_sigma = nn.Parameter(torch.zeros(width, fan_in))
            self.bias_sigma = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, noise: bool) -> Tensor:
        y = functional.linear(x, self.weight, self.bias)
        if not (noise and self.noisy):
            return y
        draw = torch.randn(sum(self.weight.shape), device=x.device).to(x.dtype)
        outer, inner = (draw.sign() * draw.abs().sqrt()).split(list(self.weight.shape))
        return y + outer * functional.linear(x * inner, self.weight_sigma, self.bias_sigma)


class PixelScales(nn.Module):
    """Standardises each pixel of a stack, [rows, height, width, frames × channels], in place."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, int, int], brightest: float) -> None:
        super().__init__()
        channels, height, width = shape
        self.register_buffer("shift", torch.zeros(height, width, channels))
        self.register_buffer("scale", torch.full_like(self.shift, 1 / brightest))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.sub_(self.shift.to(pixels.dtype)).mul_(self.scale.to(pixels.dtype))


class ItemLayers(nn.Module):
    """The layers that the items of a list share. See `architecture.Items`."""

    columns: Tensor
    context: Tensor

    def __init__(self, items: Items, atoms: int) -> None:
        super().__init__()
        count, features = items.columns.shape
        self.place_scale = items.place_scale
        self.encode = nn.Linear(features, ITEM_WIDTH)
        self.places = nn.Parameter(torch.zeros(count, ITEM_WIDTH))
        if items.are_actions:
            self.score = nn.Linear(ITEM_WIDTH, ITEM_WIDTH, bias=False)
            self.output = nn.Parameter(torch.zeros(atoms, ITEM_WIDTH))
        for name, columns in ("columns", items.columns), ("context", items.context):
            self.register_buffer(name, torch.from_numpy(columns), persistent=False)

    def codes(self, numbers: Tensor) -> Tensor:
        return (self.encode(numbers[:, self.columns]) + self.place_scale * self.places).relu()

    def pooled(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return torch.cat([numbers[:, self.context], codes.mean(1), codes.amax(1)], dim=1)

    def scores(self, codes: Tensor, summary_and_value: Tensor) -> Tensor:
        summary, value = summary_and_value[:, None].tensor_split([ITEM_WIDTH], dim=2)
        advantages = (self.score(codes) + summary).relu() @ self.output.T
        return value + advantages - advantages.mean(1, keepdim=True)


class QNetwork(nn.Module):
    shift: Tensor
    scale: Tensor
    knee: Tensor
    table: Tensor  # not a parameter: the engine updates only the rows that were looked up
    table_offsets: Tensor

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        a = self.architecture = architecture
        self.encoders = nn.ModuleDict()
        self.pixels = nn.ModuleDict(
            {n: PixelScales(s, a.brightest[n]) for n, s in a.images.items() if a.normalizes_images}
        )
        self.items = a.items and ItemLayers(a.items, a.atoms)
        features = self._add_encoders()
        fan_ins = features, *a.hidden
        self.layers = nn.ModuleList(
            Linear(i, o, a.noisy) for i, o in zip(fan_ins, a.widths, strict=True)
        )
        weights = {k: torch.from_numpy(v) for k, v in a.initial_weights(features, seed).items()}
        for name in ("shift", "scale", "table", *["knee"] * a.log_scales):
            self.register_buffer(name, weights[name])
        self.register_buffer(
            "table_offsets", torch.from_numpy(a.table_offsets).long(), persistent=False
        )
        self.load_state_dict(weights, strict=False)

    def _add_encoders(self) -> int:
        """Add what comes before the fully connected layers, and count the features for those."""
        a = self.architecture
        if a.factory and a.own_inputs:
            self.encoders["own"] = OwnValues(a.factory, a.own_inputs, a)
            return a.inputs
        shapes: dict[str, tuple[int, ...]] = dict(a.images)
        if a.factory and not shapes:
            if not a.numbers:
                raise InputError(
                    "Your own network needs a Box observation to read. Drop --network."
                )
            shapes = {"numbers": (a.numbers,)}
        features = 0 if "numbers" in shapes else a.inputs
        convolutions = torch_convolutions.BY_NAME[a.convolutions]
        for name, shape in shapes.items():
            made = own_encoder(a.factory, shape) if a.factory else encoder(convolutions, shape)
            self.encoders[name], features = made[0], features + made[1]
        return features

    def in_bfloat16(self) -> "QNetwork":
        """A twin with rounded copies of the layers that read pictures. It shares all the others."""
        heavy = {*self.encoders.parameters(), *self.layers[0].parameters()}
        shared = [*(p for p in self.parameters() if p not in heavy), *self.buffers()]
        twin = copy.deepcopy(self, {id(x): x for x in (*shared, self.architecture)})
        twin.encoders.bfloat16()
        twin.layers[0].bfloat16()
        return twin

    def table_rows(self, inputs: Observations) -> Tensor:
        return inputs["indices"].flatten(1) + self.table_offsets

    def forward(
        self,
        inputs: Observations,
        noise: bool = False,
        looked_up: Tensor | None = None,
    ) -> Tensor:
        a = self.architecture
        if a.lookups and looked_up is None:
            looked_up = self.table[self.table_rows(inputs)]
        first, *others = self.layers
        numbers = self._scaled(inputs["numbers"]) if a.numbers else None
        if a.own_inputs:
            pictures = self._pictures(inputs, torch.float32)
            return first.forward(self.encoders["own"](inputs, numbers, pictures), False)
        if self.items and numbers is not None:
            codes = self.items.codes(numbers)
            numbers = self.items.pooled(numbers, codes)
        precision = cast(Linear, first).weight.dtype  # bfloat16 in a twin
        x = first.forward(self._features(inputs, numbers, precision), noise).float()
        if looked_up is not None:
            x = x + looked_up.sum(1)
        for layer in others:
            x = functional.layer_norm(x, x.shape[1:]) if a.layer_norm else x
            x = layer.forward(x.relu(), noise)
        if self.items and a.scores_items:
            return self.items.scores(codes, x)
        x = x.view(-1, a.actions + a.dueling, a.atoms)
        if a.dueling:
            advantages, value = x[:, :-1], x[:, -1:]
            return value + advantages - advantages.mean(1, keepdim=True)
        return x

    def _scaled(self, numbers: Tensor) -> Tensor:
        x = numbers.flatten(1).float()
        x = through_knees(torch, x, self.knee) if self.architecture.log_scales else x
        x = (x - self.shift) * self.scale
        return x.clamp(-INPUT_LIMIT, INPUT_LIMIT) if self.architecture.clip_inputs else x

    def _pictures(self, inputs: Observations, pixel_type: torch.dtype) -> dict[str, Tensor]:
        """Each as [rows, frames × channels, height, width], with the channels last in memory."""
        a, pictures = self.architecture, {}
        for name, (channels, height, width) in a.images.items():
            stack = inputs[name].reshape(
                -1, a.frame_stack, height, width, channels // a.frame_stack
            )
            # bfloat16 holds every byte exactly. Other pixels are rounded only once they are scaled.
            exact = pixel_type if stack.element_size() == 1 else torch.float32
            pixels = torch.cat(stack.unbind(1), dim=-1).to(exact)
            pixels = self.pixels[name](pixels) if self.pixels else pixels.div_(a.brightest[name])
            pixels = pixels.to(pixel_type).permute(0, 3, 1, 2)
            # The user's module may call view(), which needs the ordinary layout.
            pictures[name] = pixels.contiguous() if a.factory else pixels
        return pictures

    def _features(
        self, inputs: Observations, numbers: Tensor | None, pixel_type: torch.dtype
    ) -> Tensor:
        pictures = self._pictures(inputs, pixel_type)
        parts = [self.encoders[name](pixels).flatten(1) for name, pixels in pictures.items()]
        if numbers is not None:
            own = "numbers" in self.encoders
            parts.append(
                self.encoders["numbers"](numbers).flatten(1) if own else numbers.to(pixel_type)
            )
        if not parts:
            return inputs["indices"].flatten(1)[:, :0].float()
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
