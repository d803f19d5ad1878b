"""What kernels are written with: numba, without allocation or exceptions."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Int16s = NDArray[np.int16]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]

# Sums may be reordered, so that they vectorise, but NaN must survive to be reported.
OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

compiled: Any = numba.njit(**OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True})


def _view(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = address.type(context.get_abi_sizeof(array.data.type.pointee))
    strides = [*(builder.mul(columns, itemsize) for columns in shape[1:]), itemsize]
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


@intrinsic
def _array_at(typing_context: Any, address: Any, size: Any, dtype: Any) -> Any:
    kind = dtype.dtype[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _view(context, builder, kind, arguments[0], [arguments[1]])

    return kind(numba.int64, numba.int64, dtype), generate


@intrinsic
def _matrix(typing_context: Any, flat: Any, offset: Any, rows: Any, columns: Any) -> Any:
    kind = flat.dtype[:, ::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.gep(
            context.make_array(flat)(context, builder, arguments[0]).data, [arguments[1]]
        )
        return _view(
            context, builder, kind, builder.ptrtoint(start, arguments[1].type), list(arguments[2:])
        )

    return kind(flat, numba.int64, numba.int64, numba.int64), generate


@intrinsic
def _sqrt(typing_context: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.call(
            builder.module.declare_intrinsic("llvm.sqrt", [arguments[0].type]), arguments
        )

    return x(x), generate


sqrt: Any = _sqrt  # the processor's instruction, where numba's own calls the C library
array_at: Any = _array_at  # (address, size, dtype): view memory as a flat array
matrix: Any = _matrix  # (flat, offset, rows, columns): view part of a flat array as a matrix
