"""The torch engine: any network, on the CPU, CUDA or MPS."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from dqn_cli.engines.architecture import Architecture, Weights
from dqn_cli.engines.base import ADAM_EPSILON, MOMENTS, NETWORKS, Device, EngineState, Network
from dqn_cli.engines.torch_device import TorchDevice, add_to_rows, has_bfloat16, repeatable
from dqn_cli.engines.torch_network import QNetwork
from dqn_cli.envs.observations import Array, Observations
from dqn_cli.settings import Settings

LARGEST_KEPT_BLOCK = 32_000_000  # bytes


class TorchEngine:
    """Each network's parameters are views of one vector, so Adam and a sync are one call each."""

    name = "torch"

    def __init__(self, architecture: Architecture, settings: Settings) -> None:
        self.architecture, self._settings = architecture, settings
        self.device = _device(settings)
        own_convolutions = bool(architecture.images) and not architecture.factory
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            first = QNetwork(architecture, settings.seed).to(settings.device)
        if own_convolutions:
            first.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        # Adam's moments are kept as networks too, which gives them the weights' names and layout.
        self._modules = {part: copy.deepcopy(first) for part in (*NETWORKS, *MOMENTS)}
        self._flat = {part: _flatten(module) for part, module in self._modules.items()}
        for part in MOMENTS:
            self._flat[part].zero_()
            self._modules[part].table.zero_()
        self._online = self._modules["online"]
        self._gradient = torch.zeros_like(self._flat["online"])
        self._gradients = [
            self._gradient.as_strided(p.shape, p.stride(), p.storage_offset())
            for p in self._online.parameters()
            if p.requires_grad
        ]
        rounds = own_convolutions and _in_bfloat16(settings)
        self._run_on(QNetwork.in_bfloat16 if rounds else lambda network: network)
        self._table_gradient = torch.zeros_like(first.table)
        self._updates = torch.zeros((), device=settings.device)
        self._looked_up: Any = None

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        s, threads, random = self._settings, torch.get_num_threads(), self._random()
        before = random.get_rng_state()
        # Beside a GPU, more threads would only take cores from the environments.
        torch.set_num_threads(s.threads if s.threads and s.device == "cpu" else 1)
        torch.manual_seed(s.seed + 1)  # the seed itself made the first weights
        # Once it has freed so large a block, glibc keeps smaller ones. Else each batch of pictures
        # gets fresh pages, at a sixth of the time.
        np.empty(LARGEST_KEPT_BLOCK, np.uint8)
        try:
            with repeatable():
                yield
        finally:
            torch.set_num_threads(threads)
            random.set_rng_state(before)

    def predict(self, network: Network, inputs: Observations, noise: bool = False) -> Array:
        with torch.no_grad():
            outputs = self._running[network].forward(_tensors(inputs), noise)
        return self._array(outputs)

    def forward(self, inputs: Observations) -> Array:
        inputs = _tensors(inputs)
        if self.architecture.lookups:
            self._rows = self._online.table_rows(inputs)
            self._looked_up = self._online.table[self._rows].requires_grad_()
        self._set_training(True)
        self._outputs = self._running["online"].forward(inputs, True, self._looked_up)
        self._set_training(False)
        return self._array(self._outputs.detach())

    def backward(self, output_gradient: Array) -> None:
        torch.set_flush_denormal(True)  # idle units decay into denormal numbers, which are slow
        learnt = self._learnt + ([] if self._looked_up is None else [self._looked_up])
        given = torch.as_tensor(output_gradient)
        found = torch.autograd.grad(self._outputs, learnt, given, materialize_grads=True)
        for place, gradient in zip(self._gradients, found, strict=False):
            place.copy_(gradient)
        del self._outputs  # a graph kept alive would tie later updates to this one's CUDA stream
        parts = ("online", *MOMENTS)
        weights, means, squares = ([self._flat[part]] for part in parts)
        gradients, steps = [self._gradient], [self._updates]
        norm = self._gradient.dot(self._gradient) if self._settings.max_grad_norm else None
        if self._looked_up is not None:
            # A row looked up twice is updated twice, alike, which keeps every shape fixed.
            rows, shares = self._rows.ravel(), found[-1].flatten(0, 1)
            add_to_rows(self._table_gradient, rows, shares)
            gradients.append(self._table_gradient[rows])
            self._table_gradient.index_fill_(0, rows, 0)
            norm = None if norm is None else norm + (gradients[1] * shares).sum()
            for tensors, part in zip((weights, means, squares), parts, strict=True):
                tensors.append(self._modules[part].table[rows])
            steps.append(self._updates.clone())
        if norm is not None:
            clip = (self._settings.max_grad_norm / (norm.sqrt() + 1e-6)).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(clip)
        adam(
            weights, gradients, means, squares, [], steps,
            fused=True, capturable=self._settings.captures, amsgrad=False, maximize=False,
            lr=self._settings.learning_rate, beta1=0.9, beta2=0.999, eps=ADAM_EPSILON,
            weight_decay=self._settings.weight_decay, decoupled_weight_decay=True,
        )  # fmt: skip
        torch.set_flush_denormal(False)
        self._round("online")
        if self._looked_up is not None:
            for tensors, part in zip((weights, means, squares), parts, strict=True):
                self._modules[part].table[rows] = tensors[1]

    def blend(self, follower: Network, rate: float) -> None:
        module = self._modules[follower]
        self._flat[follower].lerp_(self._flat["online"], rate)
        for own, online in zip(module.buffers(), self._online.buffers(), strict=True):
            own.lerp_(online, rate) if own.is_floating_point() else own.copy_(online)
        self._round(follower)

    def weights(self, part: str) -> Weights:
        tensors = self._modules[part].state_dict()
        return {name: np.array(t.numpy(force=True), order="C") for name, t in tensors.items()}

    def load(self, part: str, weights: Weights) -> None:
        tensors = {name: torch.from_numpy(values) for name, values in weights.items()}
        self._modules[part].load_state_dict(tensors, strict=False)
        self._round(part)

    def state(self) -> EngineState:
        random = {str(self._settings.device): self._random().get_rng_state().numpy()}
        return EngineState(int(self._updates), random)

    def restore(self, state: EngineState) -> None:
        self._updates.fill_(state.updates)
        # Another engine or device has no state for this generator.
        if (random := state.random.get(self._settings.device)) is not None:
            self._random().set_rng_state(torch.from_numpy(random))

    def _run_on(self, twin_of: Callable[[QNetwork], QNetwork]) -> None:
        """Compute with the networks themselves, or with twins that have some weights rounded."""
        modules = self._running = {name: twin_of(self._modules[name]) for name in NETWORKS}
        self._learnt = [p for p in modules["online"].parameters() if p.requires_grad]
        self._rounded: dict[str, list[tuple[Tensor, Tensor]]] = {}
        for name, twin in modules.items():
            pairs = zip(twin.parameters(), self._modules[name].parameters(), strict=True)
            self._rounded[name] = [
                (own.data, exact.data) for own, exact in pairs if own is not exact
            ]

    def _round(self, part: str) -> None:
        """Bring a network's twin up to date."""
        for rounded, exact in self._rounded.get(part, ()):
            rounded.copy_(exact)

    def _random(self) -> Any:
        """Where noise and dropout come from."""
        name = self._settings.device
        return torch.random if name == "cpu" else torch.get_device_module(name)

    def _array(self, tensor: Tensor) -> Array:
        return tensor.numpy() if self.device.xp is np else tensor

    def _set_training(self, training: bool) -> None:
        if self.architecture.factory:  # only the user's module can have dropout or batch norm
            self._online.encoders.train(training)


def _device(settings: Settings) -> Device:
    """On the CPU the replay and the TD rule stay in NumPy, whose small operations cost less."""
    on_cpu = settings.device == "cpu"
    return Device() if on_cpu else TorchDevice(settings.device, settings.cuda_graph)


def _tensors(inputs: Observations) -> Observations:
    return {name: torch.as_tensor(values) for name, values in inputs.items()}


def _flatten(module: torch.nn.Module) -> Tensor:
    parameters = list(module.parameters())
    flat = parameters[0].new_zeros(sum(p.numel() for p in parameters))
    offset = 0
    for p in parameters:
        p.data = flat.as_strided(p.shape, p.stride(), offset).copy_(p.detach())
        offset += p.numel()
    return flat


def _in_bfloat16(settings: Settings) -> bool:
    if settings.bfloat16 is not None:
        return settings.bfloat16
    return (settings.device == "cpu" or settings.gpu_defaults) and has_bfloat16(settings.device)
