"""Turn the kernels into machine code that needs nothing from numba at run time."""

import inspect
import typing
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np

from dqn_cli.engines.kernels import Entry, adam, items, mlp, noise, ring, sum_tree, target_machine
from dqn_cli.engines.kernels.language import OPTIONS, array_at

GROUPS = {  # a task compiles only the groups that it needs
    "common": [
        mlp.forward,
        mlp.backward,
        adam.adam_step,
        adam.blend,
        ring.draw_windows,
        sum_tree.set_leaves,
        sum_tree.find_leaves,
    ],
    "items": [
        items.encode_items,
        items.score_items,
        items.score_items_backward,
        items.encode_items_backward,
    ],
    "noise": [noise.add_times_noise],
}


def compile_kernels(group: str) -> dict[str, Entry]:
    return {kernel.__name__: _compile(kernel) for kernel in GROUPS[group]}


def _compile(kernel: Any) -> Entry:
    """Wrap a kernel in a C function, going by its annotations: arrays first, then scalars."""
    hints = [p.annotation for p in inspect.signature(kernel.py_func).parameters.values()]
    scalars = [np.dtype(hint).name for hint in hints if hint in (int, float)]
    arrays = [_element_type(hint) for hint in hints[: len(hints) - len(scalars)]]
    views = [
        f"array_at(table[{2 * i}], table[{2 * i + 1}], np.{np.dtype(dtype).type.__name__}), "
        for i, dtype in enumerate(arrays)
    ]
    names = [f"scalar{i}, " for i in range(len(scalars))]
    scope = {"array_at": array_at, "np": np, "kernel": kernel}
    wrapper = eval(f"lambda table, {''.join(names)}: kernel({''.join(views + names)})", scope)
    signature = numba.int64(
        numba.types.CPointer(numba.int64), *(getattr(numba, dtype) for dtype in scalars)
    )
    function = numba.cfunc(signature, **OPTIONS)(wrapper)
    code = _standalone(function.inspect_llvm(), function.native_name)
    return Entry(code, function.native_name, arrays, scalars)


def _element_type(hint: Any) -> str:
    while arguments := typing.get_args(hint):
        hint = arguments[-1]
    return np.dtype(hint).name


def _standalone(assembly: str, symbol: str) -> bytes:
    """Hide all but `symbol`. LLVM then sees that nothing raises, and drops numba's error paths."""
    module = llvm.parse_assembly(assembly)
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needed = [f.name for f in module.functions if f.is_declaration]
    if foreign := [name for name in needed if not name.startswith("llvm.")]:
        raise RuntimeError(f"a kernel may neither allocate nor raise, but one calls {foreign}")
    return machine.emit_object(module)
