"""Arrays as torch tensors. All that is particular to CUDA is in this file."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn_cli.engines.base import Arrays, Device

GRAPH_WARM_UP = 3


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

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
        if self.name == "cpu":  # NumPy's zeros take no memory until they are written
            return torch.from_numpy(np.zeros(shape, dtype))
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.name)

    def put(self, values: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(values)
        if self._cuda:  # from pinned memory, the host need not wait for the copy
            return tensor.pin_memory().to(self.name, non_blocking=True)
        return tensor.to(self.name)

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
            rows = len(tensors[0])
            if rows not in graphs:
                graphs[rows] = _Graph(function)
            return graphs[rows](tensors)

        return run


class _Graph:
    """Runs a function a few times on a side stream, then captures it and replays the capture."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function, self._calls, self._side = function, 0, torch.cuda.Stream()

    def __call__(self, tensors: tuple) -> Any:
        self._calls += 1
        if self._calls <= GRAPH_WARM_UP:
            side = self._side
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                result = self._function(tensors)
            torch.cuda.current_stream().wait_stream(side)
            return result
        if self._calls == GRAPH_WARM_UP + 1:
            self._inputs, self._graph = tensors, torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._side):
                self._result = self._function(tensors)
        for captured, tensor in zip(self._inputs, tensors, strict=True):
            if tensor is not None:
                captured.copy_(tensor)
        self._graph.replay()
        return self._result
