"""Arrays as torch tensors. All that is particular to CUDA is in this file."""

import copy
import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn_cli.engines.base import Arrays, Device
from dqn_cli.envs.observations import Array

GRAPH_WARM_UP = 3
STAGING_BYTES, ALIGNMENT = 2**24, 64


def available_devices() -> list[Any]:
    """The fastest first."""
    found = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    return [name for name in found if found[name]]


class TorchDevice(Device):
    xp = torch

    def __init__(self, name: str, cuda_graph: bool = False) -> None:
        self.name = name
        self._cuda = name.startswith("cuda")
        self._graph = cuda_graph and self._cuda
        self._staging: Staging | None = None

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
        if self.name == "cpu":  # NumPy's zeros take no memory until they are written
            return torch.from_numpy(np.zeros(shape, dtype))
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.name)

    def put(self, values: Array) -> torch.Tensor:
        if isinstance(values, torch.Tensor):
            return values
        tensor = torch.from_numpy(values)
        if self._cuda and 0 < values.nbytes <= STAGING_BYTES:
            self._staging = self._staging or Staging(
                torch.empty(2, STAGING_BYTES, dtype=torch.uint8, pin_memory=True), torch.cuda.Event
            )
            return self._staging.copy_of(tensor).to(self.name, non_blocking=True)
        return tensor.to(self.name)

    def put_all(self, arrays: Arrays) -> Arrays:
        kind: Any = type(arrays)
        if isinstance(arrays, dict):
            return kind({name: self.put(values) for name, values in arrays.items()})
        return kind(*(None if values is None else self.put(values) for values in arrays))

    def get(self, values: torch.Tensor) -> np.ndarray:
        return values.numpy(force=True)

    def take(self, values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return values.index_select(0, rows.ravel()).view(*rows.shape, *values.shape[1:])

    def take_columns(self, values: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        return values.index_select(-1, columns)

    def sum_into_columns(self, columns: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        columns = columns.long().clip(0, values.shape[1] - 1)
        return torch.zeros_like(values).scatter_add_(1, columns, values)

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.name)[0] if self._cuda else super().free_bytes()

    def compile(self, function: Callable[[Arrays], Any]) -> Callable[[Arrays], Any]:
        graphs: dict[int, _Graph] = {}

        def run(arrays: Arrays) -> Any:
            tensors = self.put_all(arrays)
            if not self._graph:
                return function(tensors)
            rows = len(_listed(tensors)[0])
            if rows not in graphs:
                graphs[rows] = _Graph(function)
            return graphs[rows](tensors)

        return run


class Staging:
    """Pinned memory, from which the host need not wait for an upload. It is pinned only once.

    Uploads fill one half after the other. A half is used again only when its uploads are done.
    """

    def __init__(self, halves: torch.Tensor, new_event: Callable[[], Any]) -> None:
        self._halves, self._done = halves, [new_event(), new_event()]
        self._half = self._used = 0

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._used + tensor.nbytes > self._halves.shape[1]:
            self._done[self._half].record()
            self._half, self._used = 1 - self._half, 0
            self._done[self._half].synchronize()
        place = self._halves[self._half, self._used : self._used + tensor.nbytes]
        self._used += tensor.nbytes + -tensor.nbytes % ALIGNMENT
        return place.view(tensor.dtype).view(tensor.shape).copy_(tensor)


class _Graph:
    """Runs a function a few times on a side stream, then captures it and replays the capture."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self._calls, self._side = function, 0, torch.cuda.Stream()

    def __call__(self, tensors: tuple | dict) -> Any:
        self._calls += 1
        if self._calls <= GRAPH_WARM_UP:
            side = self._side
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                result = self._function(tensors)
            torch.cuda.current_stream().wait_stream(side)
            return result
        if self._calls == GRAPH_WARM_UP + 1:
            # The caller may keep its tensors, so the graph must have its own.
            self._inputs, self._graph = copy.deepcopy(tensors), torch.cuda.CUDAGraph()
            gc.collect()  # a finished run's graph must not be freed in the middle of a capture
            with torch.cuda.graph(self._graph, stream=self._side):
                self._result = self._function(self._inputs)
        for captured, tensor in zip(_listed(self._inputs), _listed(tensors), strict=True):
            if tensor is not None:
                captured.copy_(tensor)
        self._graph.replay()
        return self._result


def _listed(tensors: tuple | dict) -> list[Any]:
    return [tensors[name] for name in sorted(tensors)] if isinstance(tensors, dict) else [*tensors]
