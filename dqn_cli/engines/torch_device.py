"""Arrays as torch tensors. All that is particular to CUDA is in this file."""

import contextlib
import copy
import gc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from dqn_cli.engines import kernels
from dqn_cli.engines.base import Arrays, Device, OnArrays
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


def has_bfloat16(name: str) -> bool:
    """Hardware that lacks it emulates it, which is slower than float32."""
    if name == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return name == "cpu" and kernels.cpu_features().get("avx512bf16", False)


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """Keep cuDNN to the convolutions that add up in a fixed order, and from choosing by timing."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


def add_to_rows(totals: torch.Tensor, rows: torch.Tensor, values: torch.Tensor) -> None:
    """`totals[rows] += values`, for rows that repeat. Each device has a call with a fixed order."""
    if totals.is_cuda:
        totals.index_put_((rows,), values, accumulate=True)
    else:
        totals.index_add_(0, rows, values)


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
        (rows, width), sums = values.shape, values.new_zeros(values.numel())
        starts = width * torch.arange(rows, device=self.name)[:, None]
        add_to_rows(sums, (starts + columns.long().clip(0, width - 1)).ravel(), values.ravel())
        return sums.view(rows, width)

    def free_bytes(self) -> int:
        if not self._cuda:
            return super().free_bytes()
        gc.collect()  # an earlier run in this process may still hold its replay
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.name)[0]

    def compile(self, function: OnArrays, row_by_row: bool = False) -> OnArrays:
        by_fields: dict[frozenset[str], dict[int, _Graph]] = {}  # and then by rows

        def run(arrays: Any) -> Any:
            tensors = self.put_all(arrays)
            if not self._graph:
                return function(tensors)
            fields = frozenset(tensors if isinstance(tensors, dict) else ())  # a mask may be absent
            graphs, rows = by_fields.setdefault(fields, {}), len(_listed(tensors)[0])
            # A capture is slow, and evaluation has fewer rows whenever an episode ends.
            size = min((n for n in graphs if n >= rows), default=rows) if row_by_row else rows
            if size not in graphs:
                graphs[size] = _Graph(function, tensors)
            result = graphs[size](tensors)
            return result[:rows] if row_by_row else result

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

    def __init__(self, function: OnArrays, tensors: tuple | dict) -> None:
        self._function, self._calls, self._side = function, 0, torch.cuda.Stream()
        self._inputs = copy.deepcopy(tensors)  # the caller may keep its own

    def __call__(self, tensors: tuple | dict) -> Any:
        for own, tensor in zip(_listed(self._inputs), _listed(tensors), strict=True):
            if tensor is not None:
                own[: len(tensor)] = tensor
        self._calls += 1
        if self._calls <= GRAPH_WARM_UP:
            self._side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._side):
                result = self._function(self._inputs)
            torch.cuda.current_stream().wait_stream(self._side)
            return result
        if self._calls == GRAPH_WARM_UP + 1:
            self._graph = torch.cuda.CUDAGraph()
            gc.collect()  # a finished run's graph must not be freed in the middle of a capture
            # The user's other threads may go on using the GPU meanwhile.
            with torch.cuda.graph(self._graph, None, self._side, "thread_local"):
                self._result = self._function(self._inputs)
        self._graph.replay()
        return self._result


def _listed(tensors: tuple | dict) -> list[Any]:
    return [tensors[name] for name in sorted(tensors)] if isinstance(tensors, dict) else [*tensors]
