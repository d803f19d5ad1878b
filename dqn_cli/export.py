"""Write a policy as one ONNX file: raw observations in, Q-values in reward units out."""

import contextlib
import dataclasses
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.agent.actor import Actor
from dqn_cli.agent.q_function import QFunction
from dqn_cli.engines.base import Engine, Network
from dqn_cli.engines.torch_device import TorchDevice
from dqn_cli.engines.torch_network import QNetwork
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.memory import MEMORY, Memory
from dqn_cli.envs.observations import Leaf, Observations
from dqn_cli.errors import InputError, RunError, import_extra
from dqn_cli.files import replacing
from dqn_cli.inference.policy import Policy, load
from dqn_cli.storage.checkpoint import find

OUTPUT = "q_values"
PREVIOUS_ACTION, NEXT_MEMORY = "previous_action", f"next_{MEMORY}"
OPSET = 18
TOLERANCE = 1e-3  # as a share of the largest Q-value


@dataclasses.dataclass(frozen=True)
class Port:
    dtype: str
    shape: tuple[int | str, ...]


@dataclasses.dataclass(frozen=True)
class Exported:
    output: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    actions: list[Any]  # what `env.step` takes for each column of the output
    masked: bool  # whether the caller must rule out illegal actions
    max_difference: float  # between ONNX Runtime and torch, on random observations


class _Traced(TorchDevice):
    """Tensors stay tensors, so that the exporter can follow them from end to end."""

    def put(self, values: Any) -> Tensor:
        return torch.as_tensor(values)

    def get(self, values: Tensor) -> Any:
        return values


class RawNetwork(nn.Module):
    """An actor as one torch module. The module is that actor's engine too."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.layout, engine = policy.spaces.observations, policy.q.engine
        self.combinations = policy.spaces.actions.outputs_of_shown()
        self.architecture, self.device = engine.architecture, _Traced("cpu")
        self.network = QNetwork(engine.architecture)
        weights = engine.weights("online")
        self.network.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
        q = QFunction(cast(Engine, self), policy.settings)
        q.head.restore(policy.q.head.state())
        self.actor = Actor(q, policy.spaces, "online", host=self.device)

    def predict(self, network: Network, inputs: Observations, noise: bool) -> Tensor:
        return self.network(inputs)

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        """Takes each leaf and then, with memory, its state and the previous action."""
        given = dict(zip(self.layout.leaves, arrays, strict=False))
        fields = self.layout.arrange(torch, given, _frames_as_rows)
        frames = self.architecture.frame_stack
        if (rows := fields.get("indices")) is not None:
            # A value outside its space must fail at run time, and not read another's row.
            _, sizes, first_rows = map(torch.from_numpy, self.layout.categories)
            inside = (rows >= first_rows) & (rows < first_rows + sizes)
            fields["indices"] = torch.where(
                inside, rows, frames * int(self.layout.categories.sizes.sum())
            )
        inputs = {name: values.unflatten(0, (-1, frames)) for name, values in fields.items()}
        if not (memory := self.architecture.memory):
            return (self.actor.q_values(inputs),)
        state = self._next_state(memory, inputs, *arrays[len(given) :])
        return self.actor.q_values(memory.joined(torch, inputs, state)), state.flatten(1)

    def _next_state(
        self, memory: Memory, inputs: Observations, state: Tensor, action: Tensor
    ) -> Tensor:
        """[rows, frames, size]: each frame has its memory. An action below 0 begins an episode."""
        newest = {name: values[:, -1] for name, values in inputs.items()}
        state, begins = state.unflatten(1, (-1, memory.size)), action < 0
        if self.combinations is not None:
            action = torch.from_numpy(self.combinations)[action.clamp(min=0)]
        latest = memory.advance(torch, state[:, -1], action, newest)
        advanced = torch.cat([state[:, 1:], latest[:, None]], dim=1)
        begins = begins.reshape(state.shape[0], -1, 1)[:, :1]
        return torch.where(begins, memory.begin(torch, newest)[:, None], advanced)


def _frames_as_rows(leaf: Leaf, given: dict[Leaf, Tensor]) -> Tensor:
    rows = given[leaf].reshape(-1, *leaf.shape)
    return rows if leaf.kind == "indices" else rows.float()


def export(checkpoint: str | Path, output: str | Path, *, network: str | None = None) -> Exported:
    """The file appears only once ONNX Runtime has run it and given the network's values."""
    output = Path(output).expanduser()
    if output.suffix.lower() != ".onnx" or output.resolve() == find(checkpoint).resolve():
        raise InputError(f"Will not write a model to {output}. Name a new file, ending in .onnx.")
    for library in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(library, "onnx", "Exporting")
    policy = load(checkpoint, network=network, engine="torch")
    leaves, depth = policy.spaces.observations.leaves, policy.settings.frame_stack
    frames = (depth,) if depth > 1 else ()
    inputs = {leaf.key: Port(leaf.dtype, ("batch", *frames, *leaf.shape)) for leaf in leaves}
    state, actions = _state_ports(policy), _columns(policy.spaces.actions.shown)
    outputs = {OUTPUT: Port("float32", ("batch", len(actions)))}
    outputs |= {NEXT_MEMORY: state[MEMORY]} if state else {}
    names = [*(leaf.key for leaf in leaves), *state, *outputs]
    if len(set(names)) < len(names):
        raise InputError(
            f"The model's inputs and output need names that differ, not: {', '.join(names)}."
        )
    inputs |= state

    def examples(rows: int) -> tuple[Tensor, ...]:
        return *_examples(leaves, frames, rows), *_example_state(state, rows)

    try:
        with replacing(output) as temporary:
            module = RawNetwork(policy).eval()
            model = _convert(module, examples(2), names, actions)
            difference = _check(model, module, examples(5), list(inputs))
            temporary.write_bytes(model)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    masked = bool(policy.spaces.mask_from)
    return Exported(str(output), inputs, outputs, actions, masked, difference)


def _state_ports(policy: Policy) -> dict[str, Port]:
    """The inputs that memory adds. An action is a column of the Q-values, or one for each part."""
    if not (memory := policy.q.engine.architecture.memory):
        return {}
    shown = policy.spaces.actions.shown
    return {
        MEMORY: Port("float32", ("batch", policy.settings.frame_stack * memory.size)),
        PREVIOUS_ACTION: Port("int64", ("batch", *[len(shown.sizes)] * shown.in_parts)),
    }


def _example_state(ports: dict[str, Port], rows: int) -> Iterator[Tensor]:
    """Some rows begin an episode, and the others go on."""
    for port in ports.values():
        shape: Any = (rows, *port.shape[1:])
        yield torch.from_numpy((np.indices(shape)[0] % 2 - 1).astype(port.dtype))


def _columns(actions: ActionLayout) -> list[Any]:
    """What each column of the output stands for, as JSON can hold it."""
    if actions.in_parts:
        return [
            {"part": part, "value": x} for part, each in enumerate(actions.choices) for x in each
        ]
    listed = [*map(actions.decoder(), range(actions.count))]
    return json.loads(json.dumps(listed, default=np.ndarray.tolist))


def _examples(leaves: Sequence[Leaf], frames: tuple[int, ...], rows: int) -> tuple[Tensor, ...]:
    rng, arrays = np.random.default_rng(0), []
    for leaf in leaves:
        shape = (rows, *frames, *leaf.shape)
        if leaf.kind == "indices":
            starts, sizes = (np.reshape(n, leaf.shape) for n in (leaf.starts, leaf.sizes))
            values = starts + rng.integers(sizes, size=shape)
        else:
            values = leaf.brightest * rng.random(shape).round(0 if leaf.dtype == "bool" else 3)
        arrays.append(torch.from_numpy(values.astype(leaf.dtype)))
    return tuple(arrays)


def _convert(
    module: nn.Module, examples: tuple[Tensor, ...], names: list[str], actions: list[Any]
) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass

    batch = torch.export.Dim("batch")
    try:
        with _quiet():
            program = torch.onnx.export(
                module,
                examples,
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch cannot export this network: {cause}\nA module of your own must not branch on "
            "its input's values, and must use only operations that ONNX has."
        ) from error
    assert program is not None
    model, graph = program.model, program.model.graph
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name
    NameFixPass()(model)  # a field may share its name with a step of the graph
    ClearMetadataAndDocStringPass()(model)  # the exporter's notes hold this machine's paths
    model.producer_name, model.producer_version = "dqn", None
    model.metadata_props["actions"] = json.dumps(actions)
    return program.model_proto.SerializeToString()


def _check(
    model: bytes, module: nn.Module, examples: tuple[Tensor, ...], names: list[str]
) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    found = session.run(None, {n: x.numpy() for n, x in zip(names, examples, strict=True)})
    wanted = [x.detach().numpy() for x in module(*examples)]
    differences = [float(abs(a - b).max()) for a, b in zip(found, wanted, strict=True)]
    if not all(d <= TOLERANCE * abs(x).max() for d, x in zip(differences, wanted, strict=True)):
        raise RunError(
            f"ONNX Runtime's outputs differ from the network's by {max(differences):.3g}, so "
            "nothing was written. A module of your own must not be random in evaluation mode."
        )
    return differences[0]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of things that are no concern of the user's."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(None):
            yield
    finally:
        logging.disable(before)
