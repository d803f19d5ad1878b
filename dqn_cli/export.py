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
from dqn_cli.envs.observations import Leaf, Observations
from dqn_cli.errors import InputError, RunError, import_extra
from dqn_cli.files import replacing
from dqn_cli.inference.policy import Policy, load
from dqn_cli.storage.checkpoint import find

OUTPUT = "q_values"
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
        self.architecture, self.device = engine.architecture, _Traced("cpu")
        self.network = QNetwork(engine.architecture)
        weights = engine.weights("online")
        self.network.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
        q = QFunction(cast(Engine, self), policy.settings)
        q.head.restore(policy.q.head.state())
        self.actor = Actor(q, policy.spaces, "online", host=self.device)

    def predict(self, network: Network, inputs: Observations, noise: bool) -> Tensor:
        return self.network(inputs)

    def forward(self, *arrays: Tensor) -> Tensor:
        given = dict(zip(self.layout.leaves, arrays, strict=True))
        fields = self.layout.arrange(torch, given, _frames_as_rows)
        frames = self.architecture.frame_stack
        if (rows := fields.get("indices")) is not None:
            # A value outside its space must fail at run time, and not read another's row.
            _, sizes, first_rows = map(torch.from_numpy, self.layout.categories)
            inside = (rows >= first_rows) & (rows < first_rows + sizes)
            fields["indices"] = torch.where(
                inside, rows, frames * int(self.layout.categories.sizes.sum())
            )
        return self.actor.q_values({k: v.unflatten(0, (-1, frames)) for k, v in fields.items()})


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
    if len(inputs) < len(leaves) or OUTPUT in inputs:
        names = ", ".join([*(leaf.key for leaf in leaves), OUTPUT])
        raise InputError(f"The model's inputs and output need names that differ, not: {names}.")
    actions = _columns(policy.spaces.actions.shown)
    try:
        with replacing(output) as temporary:
            module = RawNetwork(policy).eval()
            model = _convert(module, _examples(leaves, frames, 2), list(inputs), actions)
            difference = _check(model, module, _examples(leaves, frames, 5), list(inputs))
            temporary.write_bytes(model)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    return Exported(str(output), inputs, actions, bool(policy.spaces.mask_from), difference)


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
    for value, name in zip([*graph.inputs, *graph.outputs], [*names, OUTPUT], strict=True):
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
    (found,) = session.run(None, {n: x.numpy() for n, x in zip(names, examples, strict=True)})
    wanted = module(*examples).detach().numpy()
    difference = float(abs(found - wanted).max())
    if not difference <= TOLERANCE * abs(wanted).max():
        raise RunError(
            f"ONNX Runtime's Q-values differ from the network's by {difference:.3g}, so nothing "
            "was written. A module of your own must not be random in evaluation mode."
        )
    return difference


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
