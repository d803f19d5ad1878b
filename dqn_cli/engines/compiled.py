"""The compiled engine: fully connected networks on the CPU, without torch."""

import contextlib
import math

import numpy as np

from dqn_cli.engines import kernels
from dqn_cli.engines.architecture import Architecture, Weights, is_noise, through_knees
from dqn_cli.engines.base import ADAM_EPSILON, MOMENTS, NETWORKS, Device, EngineState, Network
from dqn_cli.engines.compiled_items import ITEM_WEIGHTS, ItemLayers
from dqn_cli.engines.compiled_noise import NoisyLayers
from dqn_cli.engines.kernels import LINE, aligned_zeros
from dqn_cli.envs.observations import Observations
from dqn_cli.settings import Settings


class CompiledEngine:
    """Owns the memory that the kernels of `kernels.mlp` and `kernels.adam` work on."""

    name = "compiled"

    def __init__(self, architecture: Architecture, settings: Settings) -> None:
        a = self.architecture = architecture
        self.device = Device()
        self._settings = settings
        self._shapes = a.shapes(a.inputs)
        self._offsets, plan, size = _lay_out(a)
        self._flat = {part: aligned_zeros(size) for part in (*NETWORKS, *MOMENTS)}
        self._knees = {part: np.zeros(a.numbers, np.float32) for part in self._flat}
        self._has_knees = dict.fromkeys(self._flat, False)
        self._updates = 0
        self._copied_at = dict.fromkeys(NETWORKS, 0)
        self._last_seen = np.zeros(a.table_rows, np.int64)  # the update that last moved each row

        rows = self._rows = max(settings.batch_size, 64)
        inputs = aligned_zeros(rows, a.inputs)
        self._indices = np.zeros((rows, a.lookups), np.int32)
        self._table_offsets = a.table_offsets
        outputs = (
            aligned_zeros(rows, a.widths[-1])
            if a.scores_items
            else aligned_zeros(rows, a.actions, a.atoms)
        )
        page = _whole_lines(rows * max(a.inputs, *a.widths)) + 5 * LINE  # spread over cache sets
        memory, scratch = (
            aligned_zeros(3 * (len(a.widths) + 1) * page),
            aligned_zeros(kernels.SCRATCH),
        )
        online, gradient = self._flat["online"], aligned_zeros(size)
        spans = np.zeros(4 + 2 * self._indices.size, np.int64)
        self._dueling_atoms = a.atoms if a.dueling and not a.scores_items else 0
        self._options = a.lookups, a.layer_norm, a.clip_inputs and not a.items, self._dueling_atoms
        # `backward` leaves the first layer's gradient in the second half of this.
        spare = aligned_zeros(2 * page)
        self._items, numbers, self._outputs = None, inputs, outputs
        if a.items:
            flat = self._flat | {"gradient": gradient}
            self._items = ItemLayers(a, a.items, self._offsets, flat, inputs, outputs, spare[page:])
            numbers, self._outputs = self._items.numbers, self._items.outputs
            for name in NETWORKS:  # the items' layers scale the numbers, so `mlp` must not
                self._flat[name][a.inputs : 2 * a.inputs] = 1
        self._numbers = numbers.reshape(rows, a.frame_stack, -1)

        runs_on = {name: self._flat[name] for name in NETWORKS} | {"drawn": online}
        self._noisy = None
        if a.noisy:
            self._noisy = NoisyLayers(self._flat, gradient, plan, self._offsets, settings.seed)
            runs_on["drawn"] = self._noisy.weights
        shared = inputs, self._indices, outputs, memory, scratch
        self._forward = {n: kernels.bind("forward", x, plan, *shared) for n, x in runs_on.items()}
        self._blend = {
            n: kernels.bind("blend", self._flat[n], online, plan, self._last_seen) for n in NETWORKS
        }
        self._backward = kernels.bind(
            "backward",
            runs_on["drawn"],
            plan,
            self._indices,
            outputs,
            gradient,
            memory,
            spare,
            scratch,
        )
        moments = [self._flat[part] for part in MOMENTS]
        self._adam = kernels.bind(
            "adam_step", online, gradient, *moments, plan, self._indices, spans, self._last_seen
        )
        weights = a.initial_weights(a.inputs, settings.seed)
        for name in NETWORKS:
            self._write(name, weights)

    def training(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def predict(self, network: Network, inputs: Observations, noise: bool = False) -> np.ndarray:
        if noise and self._noisy:
            self._noisy.draw(network)
            return self._run(network, "drawn", inputs)
        return self._run(network, network, inputs)

    def _run(self, network: Network, weights: str, inputs: Observations) -> np.ndarray:
        numbers, indices = inputs.get("numbers"), inputs.get("indices")
        rows = len(inputs["indices" if numbers is None else "numbers"])
        if rows > self._rows:
            starts = range(0, rows, self._rows)
            parts = ({k: v[i : i + self._rows] for k, v in inputs.items()} for i in starts)
            return np.concatenate([self._run(network, weights, part) for part in parts])
        if numbers is not None:
            self._numbers[:rows] = numbers if numbers.ndim == 3 else numbers[:, None]
            if self._has_knees[network]:
                flat = self._numbers[:rows].reshape(rows, -1)
                flat[:] = through_knees(np, flat, self._knees[network])
        if indices is not None:
            np.add(indices.reshape(rows, -1), self._table_offsets, out=self._indices[:rows])
        if items := self._items:
            items.encode(network, rows)
        self._forward[weights](rows, *self._options)
        if items:
            items.score(network, rows)
        return self._outputs[:rows].copy()

    def forward(self, inputs: Observations) -> np.ndarray:
        return self.predict("online", inputs, noise=True)

    def backward(self, output_gradient: np.ndarray) -> None:
        a, s, rows = self.architecture, self._settings, len(output_gradient)
        self._outputs[:rows] = output_gradient
        if items := self._items:
            items.score_backward(rows)
        self._backward(rows, a.lookups, a.layer_norm, self._dueling_atoms)
        if items:
            items.encode_backward(rows)
        if self._noisy:
            self._noisy.backward()
        self._updates += 1
        correction = math.sqrt(1 - 0.999**self._updates)
        step_size = s.learning_rate * correction / (1 - 0.9**self._updates)
        limits = ADAM_EPSILON * correction, s.max_grad_norm, s.learning_rate * s.weight_decay
        self._adam(rows * a.lookups, self._updates, step_size, *limits)

    def blend(self, follower: Network, rate: float) -> None:
        self._blend[follower](rate, self._copied_at[follower])
        if rate == 1:
            self._copied_at[follower] = self._updates

    def weights(self, part: str) -> Weights:
        return {name: self._view(part, name).copy(order="C") for name in self._shapes}

    def load(self, part: str, weights: Weights) -> None:
        self._write(part, weights)
        if "table" in weights:  # any row may now differ between the networks
            self._copied_at = dict.fromkeys(NETWORKS, -1)

    def state(self) -> EngineState:
        draws = {self.name: np.array([self._noisy.draws])} if self._noisy else {}
        return EngineState(self._updates, draws)

    def restore(self, state: EngineState) -> None:
        self._updates = state.updates
        if self._noisy and self.name in state.random:
            self._noisy.draws = state.random[self.name].item()

    def _write(self, part: str, weights: Weights) -> None:
        for name, values in weights.items():
            self._view(part, name)[...] = values
        self._has_knees[part] = bool(self._knees[part].any())

    def _view(self, part: str, name: str) -> np.ndarray:
        if name == "knee":  # no kernel reads it
            return self._knees[part]
        shape = self._shapes[name]
        flat = self._flat[part][self._offsets[name] :][: math.prod(shape)]
        return flat.reshape(shape, order="F" if "weight" in name else "C")


def _lay_out(architecture: Architecture) -> tuple[dict[str, int], np.ndarray, int]:
    """Where each weight starts in the flat vector, the kernels' plan, and the vector's size."""
    fan_in = architecture.inputs
    offsets, plan, size = {"shift": 0, "scale": fan_in}, [], _whole_lines(2 * fan_in)
    for layer, width in enumerate(architecture.widths):
        table_rows = architecture.table_rows if layer == 0 else 0
        offsets.setdefault("table", size + fan_in * width)
        bias_at = _whole_lines(size + (fan_in + table_rows) * width)
        offsets |= {f"layers.{layer}.weight": size, f"layers.{layer}.bias": bias_at}
        plan += [fan_in, width, size, bias_at]
        fan_in, size = width, _whole_lines(bias_at + width)
    for name, shape in architecture.shapes(architecture.inputs).items():
        if is_noise(name) or (architecture.items and name in ITEM_WEIGHTS):
            offsets[name], size = size, _whole_lines(size + math.prod(shape))
    return offsets, np.array(plan, np.int64), size


def _whole_lines(floats: int) -> int:
    return -(-floats // LINE) * LINE
