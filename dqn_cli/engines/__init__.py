"""Forward, backward and Adam: compiled for small networks on the CPU, torch for everything."""

import os

from msgspec.structs import replace

from dqn_cli.engines.architecture import Architecture
from dqn_cli.engines.base import Engine
from dqn_cli.errors import InputError
from dqn_cli.machine import cores
from dqn_cli.settings import Settings

# Read when torch loads. Threads that spin while they wait slow every other run many times over,
# but a brief spin spares them a wake-up for each layer.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

WORTH_A_GPU = 200_000_000  # multiplications in one forward pass


def choose(architecture: Architecture, settings: Settings) -> Settings:
    """Resolve `engine`, `device` and `threads`. Torch is imported only if it may be the faster."""
    engine, device, need = settings.engine, settings.device, architecture.needs_torch
    if engine == "compiled" and (need or device in ("cuda", "mps")):
        raise InputError(
            f"The compiled engine cannot run {need or 'on ' + device}. Use --engine torch."
        )
    if device == "auto" and (engine == "compiled" or not worth_a_gpu(architecture, settings)):
        device = "cpu"
    if device != "cpu":
        from dqn_cli.engines.torch_device import available_devices

        devices = available_devices()
        if device == "auto":
            device = devices[0]
        elif device not in devices:
            raise InputError(f"torch finds no {device} device on this machine. Use --device cpu.")
    if engine == "auto":
        engine = "torch" if need or device != "cpu" else "compiled"
    threads = settings.threads or (min(cores(), 8) if architecture.images else 1)
    return replace(settings, engine=engine, device=device, threads=threads)


def worth_a_gpu(architecture: Architecture, settings: Settings) -> bool:
    product_size = architecture.size - architecture.table_rows * architecture.widths[0]
    heavy = architecture.images or product_size * settings.batch_size > WORTH_A_GPU
    return bool(heavy or architecture.factory)


def build(architecture: Architecture, settings: Settings) -> Engine:
    """The engine for settings that `choose` has resolved."""
    if settings.engine == "compiled":
        from dqn_cli.engines.compiled import CompiledEngine

        return CompiledEngine(architecture, settings)
    from dqn_cli.engines.torch_engine import TorchEngine

    return TorchEngine(architecture, settings)
