"""The matrix product, for the small matrices of a Q-network.

Unlike a BLAS it starts no threads, costs nothing to import, and gives a row the same bits in a
batch of any size.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dqn_cli.engines.kernels import SCRATCH, cpu_features
from dqn_cli.engines.kernels.language import Floats, compiled, matrix
from dqn_cli.engines.kernels.vectors import (
    WIDTH,
    count_bits,
    load,
    lowest_bit,
    nonzero_bits,
    splat,
    store,
)

# A tile of 4 rows by WIDE columns fills about half of the vector registers.
WIDE = 64 if cpu_features().get("avx512f") else 16
DEPTH = SCRATCH // 64  # rows of a panel, so that it stays in the first-level cache


def _tile(rows: int, width: int) -> Any:
    """Make `tile(c, c_row, a, a_row, a_column, b, b_row, depth)`, on addresses and byte strides.

    It adds a[:rows, :depth] @ b[:depth, :width] to c, and keeps the sums in registers meanwhile.
    """
    scalar = ir.FloatType()
    vector = ir.VectorType(scalar, width)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), width), None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        c, c_row, a, a_row, a_column, b, b_row, depth = arguments
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )

        def at(kind: Any, address: Any, stride: Any, index: Any) -> Any:
            return builder.inttoptr(
                builder.add(address, builder.mul(stride, index)), kind.as_pointer()
            )

        row_numbers = [c.type(row) for row in range(rows)]
        outputs = [at(vector, c, c_row, row) for row in row_numbers]
        sums = [cgutils.alloca_once_value(builder, builder.load(o, align=4)) for o in outputs]
        with cgutils.for_range(builder, depth) as loop:
            right = builder.load(at(vector, b, b_row, loop.index), align=4)
            column = builder.add(a, builder.mul(a_column, loop.index))
            for row, total in zip(row_numbers, sums, strict=True):
                left = builder.load(at(scalar, column, a_row, row))
                left = builder.insert_element(vector(None), left, row_numbers[0])
                left = builder.shuffle_vector(left, left, first_lane)
                builder.store(builder.call(multiply_add, [left, right, builder.load(total)]), total)
        for output, total in zip(outputs, sums, strict=True):
            builder.store(builder.load(total), output, align=4)

    return intrinsic(
        lambda _, c, c_row, a, a_row, a_column, b, b_row, depth: (
            numba.void(*[numba.int64] * 8),
            generate,
        )
    )


def _panel(width: int, tile_rows: int) -> Any:
    """Make a function that runs tiles down all the rows of `width` columns."""
    tall_tile, row_tile = _tile(tile_rows, width), _tile(1, width)

    @compiled
    def panel(
        c: int,
        c_row: int,
        a: int,
        a_row: int,
        a_column: int,
        b: int,
        b_row: int,
        rows: int,
        depth: int,
    ) -> None:
        for tile in range(rows // tile_rows):
            i = tile * tile_rows
            tall_tile(c + i * c_row, c_row, a + i * a_row, a_row, a_column, b, b_row, depth)
        for i in range(rows - rows % tile_rows, rows):
            row_tile(c + i * c_row, c_row, a + i * a_row, a_row, a_column, b, b_row, depth)

    return panel


_wide, _half, _narrow = _panel(WIDE, 4), _panel(WIDE // 2, 8), _panel(16, 4)
_slim, _single = _panel(4, 8), _panel(1, 8)


@compiled
def add_product(
    c: Floats, a: Floats, b: Floats, flip_a: bool, flip_b: bool, scratch: Floats
) -> None:
    """c += a @ b, where a flipped operand is given as its transpose."""
    rows, columns = c.shape
    inner = a.shape[0] if flip_a else a.shape[1]
    a_row, a_column = (4, a.strides[0]) if flip_a else (a.strides[0], 4)
    for k in range(0, inner, DEPTH):
        depth = min(DEPTH, inner - k)
        j = 0
        while j < columns:
            left = columns - j
            width = WIDE if left >= WIDE else 16 if left >= 16 else 4 if left >= 4 else 1
            width = WIDE // 2 if width < WIDE // 2 <= left else width
            source, b_row = numba.int64(b.ctypes.data) + 4 * (k * columns + j), 4 * columns
            if flip_b or (rows > 16 and columns > WIDE):
                _pack(matrix(scratch, 0, depth, width), b, k, j, flip_b)
                source, b_row = numba.int64(scratch.ctypes.data), 4 * width
            arguments = (
                numba.int64(c.ctypes.data) + 4 * j, 4 * columns,
                numba.int64(a.ctypes.data) + k * a_column, a_row, a_column,
                source, b_row, rows, depth,
            )  # fmt: skip
            if width == WIDE:
                _wide(*arguments)
            elif width == WIDE // 2:
                _half(*arguments)
            elif width == 16:
                _narrow(*arguments)
            elif width == 4:
                _slim(*arguments)
            else:
                _single(*arguments)
            j += width


@compiled
def is_sparse(a: Floats) -> bool:
    """Whether skipping the zeros of `a`, as on a board, beats the full product."""
    count = 0
    for start in range(0, a.size, WIDTH):
        count += count_bits(_nonzeros(a, start, a.size))
    return 8 * count < a.size


@compiled
def add_sparse_product(c: Floats, a: Floats, b: Floats, flip_a: bool) -> None:
    columns, width = a.shape[1], c.shape[1]
    whole = width - width % WIDTH
    for i in range(a.shape[0]):
        for start in range(0, columns, WIDTH):
            bits = _nonzeros(a, i * columns + start, (i + 1) * columns)
            while bits:
                k = start + lowest_bit(bits)
                bits &= bits - 1
                factor, (into, source) = a[i, k], (k, i) if flip_a else (i, k)
                for j in range(0, whole, WIDTH):
                    at = into * width + j
                    store(c, at, load(c, at) + splat(factor) * load(b, source * width + j))
                for j in range(whole, width):
                    c[into, j] += factor * b[source, j]


@compiled
def _nonzeros(a: Floats, start: int, stop: int) -> int:
    """A bit for each of the next floats before `stop`. Memory must go on for `WIDTH` beyond it."""
    return nonzero_bits(load(a, start)) & ((1 << min(WIDTH, stop - start)) - 1)


@compiled
def _pack(panel: Floats, b: Floats, top: int, left: int, flip: bool) -> None:
    """Copy a block of b into consecutive memory."""
    depth, width = panel.shape
    if flip:
        for j in range(width):
            column = b[left + j, top:]
            for k in range(depth):
                panel[k, j] = column[k]
    else:
        for k in range(depth):
            row = b[top + k, left:]
            for j in range(width):
                panel[k, j] = row[j]
