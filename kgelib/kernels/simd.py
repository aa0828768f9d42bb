"""A vector of floats as a numba type. LLVM splits it into the registers of the host CPU.

A vector's width comes from the array that it is loaded from: see `as_vectors`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model
from numpy.typing import NDArray

from kgelib.kernels.caching import compile_cached

CACHE_LINE = 64
I16, I32, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()
Array = NDArray[Any]

kernel = compile_cached(error_model="numpy")


def create_aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Return float32 zeros of `shape` that start on a cache line, so that no vector spans two lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + CACHE_LINE // 4, np.float32)
    start = -buffer.ctypes.data % CACHE_LINE // 4
    return buffer[start : start + size].reshape(shape)


def as_vectors(floats: NDArray[np.float32]) -> Array:
    """Return a view of `floats` (..., width) with shape (...), whose elements are vectors."""
    return floats.view([("floats", np.float32, floats.shape[-1:])])[..., 0]


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(FLOAT, width)
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def define_intrinsic(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels; `result_type(*types)` gives its type."""

    def compile_intrinsic(emit: Callable[..., Any]) -> Any:
        @intrinsic
        def call_packed(_: Any, arguments: Any) -> Any:
            def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                operands = cgutils.unpack_tuple(builder, values[0])
                unpacked = map(partial(_lower_operand, context, builder), arguments, operands, strict=True)
                return emit(builder, *unpacked) or context.get_dummy_value()

            return result_type(*arguments)(arguments), codegen

        return register_jitable(forceinline=True, _nrt=False)(lambda *arguments: call_packed(arguments))

    return compile_intrinsic


void_intrinsic = define_intrinsic(lambda *_: types.none)
elementwise_intrinsic = define_intrinsic(lambda first, *_: first)


def _lower_operand(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Return `value` as an intrinsic receives it: an array becomes a pointer to its vectors."""
    if not isinstance(numba_type, types.Array):
        return value
    assert numba_type.layout == "C"
    data = context.make_array(numba_type)(context, builder, value).data
    return builder.bitcast(data, _get_vector_type(numba_type).llvm.as_pointer())


def _get_vector_type(array: Any, *_: Any) -> Vector:
    return Vector(array.dtype.size // 4)


def shuffle_lanes(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def _broadcast_scalar(builder: Any, scalar: Any, width: int) -> Any:
    singleton = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle_lanes(builder, singleton, singleton, [0] * width)


def _call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **flags)


@define_intrinsic(_get_vector_type)
def load(builder: Any, vectors: Any, index: Any) -> Any:
    return builder.load(builder.gep(vectors, [index]), align=4)


@void_intrinsic
def store(builder: Any, vectors: Any, index: Any, value: Any) -> None:
    builder.store(value, builder.gep(vectors, [index]), align=4)


@define_intrinsic(_get_vector_type)
def zero_like(builder: Any, vectors: Any) -> Any:
    """Return a zero vector of the width of `vectors`."""
    return ir.Constant(vectors.type.pointee, None)


def _emit_prefetch(builder: Any, line: Any) -> None:
    _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))


@void_intrinsic
def prefetch(builder: Any, vectors: Any, index: Any) -> None:
    """Start loading `vectors[index]` into cache. An out-of-range `index` is harmless."""
    start = builder.bitcast(builder.gep(vectors, [index]), cgutils.voidptr_t)
    for offset in range(0, vectors.type.pointee.count * 4, CACHE_LINE):
        _emit_prefetch(builder, builder.gep(start, [I32(offset)]))


@void_intrinsic
def _prefetch_line(builder: Any, address: Any) -> None:
    _emit_prefetch(builder, builder.inttoptr(address, cgutils.voidptr_t))


@register_jitable(forceinline=True, _nrt=False)
def prefetch_row(table: Array, row: int) -> None:
    """Start loading `table[row]`, of an array of any dtype, into cache."""
    start = np.int64(table.ctypes.data) + np.int64(row) * table.strides[0]
    for offset in range(0, table.strides[0], CACHE_LINE):
        _prefetch_line(start + offset)


@elementwise_intrinsic
def sqrt(builder: Any, x: Any) -> Any:
    suffix = "f32" if x.type == FLOAT else f"v{x.type.count}f32"
    return _call_llvm(builder, f"llvm.sqrt.{suffix}", x.type, x)


@elementwise_intrinsic
def rsqrt(builder: Any, x: Any) -> Any:
    """Return 1 / sqrt(x) for x > 0, by the CPU's estimate and one Newton step if it has that instruction."""
    root = _call_llvm(builder, f"llvm.sqrt.v{x.type.count}f32", x.type, x, fastmath=("fast",))
    return builder.fdiv(x.type([1.0] * x.type.count), root, flags=("fast",))


@elementwise_intrinsic
def absolute(builder: Any, x: Any) -> Any:
    return _call_llvm(builder, f"llvm.fabs.v{x.type.count}f32", x.type, x)


@elementwise_intrinsic
def where_positive(builder: Any, x: Any, value: Any) -> Any:
    """Return the vector or float32 `value` in the lanes where `x` is positive or NaN, and zero elsewhere."""
    zeros = ir.Constant(x.type, None)
    value = value if value.type == x.type else _broadcast_scalar(builder, value, x.type.count)
    return builder.select(builder.fcmp_unordered(">", x, zeros), value, zeros)


@void_intrinsic
def add_to(builder: Any, vectors: Any, index: Any, value: Any) -> None:
    address = builder.gep(vectors, [index])
    builder.store(builder.fadd(builder.load(address, align=4), value, flags=("contract",)), address, align=4)


@define_intrinsic(lambda x: types.float32)
def sum_lanes(builder: Any, x: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{x.type.count}f32"
    return _call_llvm(builder, name, FLOAT, FLOAT(-0.0), x, fastmath=("reassoc",))


@elementwise_intrinsic
def mask_lanes(builder: Any, x: Any, bits: Any) -> Any:
    """Return the lanes of `x` where the 64-bit integer `bits` has a one, and zero elsewhere."""
    width = x.type.count
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(width)), ir.VectorType(ir.IntType(1), width))
    return builder.select(mask, x, ir.Constant(x.type, None))


@define_intrinsic(lambda seed, threshold: types.uint64)
def random_bits(builder: Any, seed: Any, threshold: Any) -> Any:
    """Return 64 bits, each zero with probability `threshold / 65536`, hashed from `seed` and its index."""
    words = ir.VectorType(I32, 32)
    offsets = words([lane * 0x9E3779B9 % 2**32 for lane in range(32)])
    x = builder.add(_broadcast_scalar(builder, builder.trunc(seed, I32), 32), offsets)
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
        x = builder.mul(builder.xor(x, builder.lshr(x, words([shift] * 32))), words([factor] * 32))
    samples = builder.bitcast(x, ir.VectorType(I16, 64))
    thresholds = _broadcast_scalar(builder, builder.trunc(threshold, I16), 64)
    return builder.bitcast(builder.icmp_unsigned(">=", samples, thresholds), ir.IntType(64))


def _define_operator(symbol: Any, name: str) -> None:
    """Overload the operator `symbol` for vectors with LLVM's instruction `name`. A scalar is broadcast."""

    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        result_type = left if isinstance(left, Vector) else right

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = list(values)
            for i, numba_type in enumerate(signature.args):
                if numba_type != result_type:
                    scalar = context.cast(builder, values[i], numba_type, types.float32)
                    operands[i] = _broadcast_scalar(builder, scalar, result_type.width)
            return getattr(builder, name)(*operands, flags=("contract",))

        return result_type(left, right), codegen

    @overload(symbol, jit_options={"forceinline": True}, strict=False)
    def overload_operator(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply_operator(left, right)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
