"""Vectors of float32 for Numba, so that kernels state their SIMD instead of hoping for it.

LLVM's loop vectoriser gives up on stencils with an inner loop over classes, and its scalar
remainder loops may round differently from its vector ones. With these types every pixel goes
through the same instructions wherever it lies in a tile, for any number of classes, and LLVM
splits a vector to fit the CPU (AVX-512, AVX2 or NEON). Memory is addressed as a pointer and an
offset in floats, unchecked: callers pad rows to whole vectors.
"""

import operator
from collections.abc import Callable
from math import factorial, prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from rasterseg.kernels.compile import helper

intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument.

LANES = 16
WIDE = 64  # Four independent chains, for loops that would otherwise wait on one sum.

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `width` floats in registers."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(picks)), list(picks))
    return builder.shuffle_vector(first, second, mask)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffle(builder, one, empty, [0] * width)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Signature and code of an operation on vectors, where a scalar stands for all lanes."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(builder, *(_as_vector(context, builder, *p, vector.width) for p in pairs))

    return vector(*kinds), generate


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda context, a: _lanewise(emit, a))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda context, a, b: _lanewise(emit, a, b))


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        declared = ir.FunctionType(kind, [kind] * len(values))
        full_name = f"llvm.{name}.v{kind.count}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, declared, full_name), values
        )

    return emit


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, emit = _lanewise(lambda b, *pair: getattr(b, instruction)(*pair), *signature.args)
        return emit(context, builder, signature, values)

    for symbol in symbols:
        type_callable(symbol)(lambda context: result_type)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(symbol, *kinds)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")

sqrt = _unary(_llvm("sqrt"))
# Both return their second argument where either is NaN.
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@intrinsic
def where_greater(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, else `otherwise`, as it is where either is NaN."""

    def emit(builder: Any, a: Any, b: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return _lanewise(emit, a, b, then, otherwise)


# Two vectors of consecutive pixels to their even and odd ones, and back.
evens = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(0, 2 * LANES, 2)))
odds = _binary(lambda builder, a, b: _shuffle(builder, a, b, range(1, 2 * LANES, 2)))
_WOVEN = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
weave_first = _binary(lambda builder, a, b: _shuffle(builder, a, b, _WOVEN[:LANES]))
weave_second = _binary(lambda builder, a, b: _shuffle(builder, a, b, _WOVEN[LANES:]))


@intrinsic
def total(context: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (value,) = values
        while half := value.type.count // 2:
            low, high = (_shuffle(builder, value, value, range(s, s + half)) for s in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _INT(0))

    return types.float32(vector), generate


@intrinsic
def pointer(context: Any, array: Any) -> Any:
    """The address of a contiguous float32 array, which must be an argument of the kernel.

    Numba frees a local array after its last mention, whatever still points into it.
    """
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(types.float32)(array), generate


@intrinsic(prefer_literal=True)
def on_stack(context: Any, count: Any) -> Any:
    """Space for a constant number of vectors, which LLVM keeps in registers where it can."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = ir.ArrayType(ir.VectorType(_FLOAT, LANES), count.literal_value)
        return builder.bitcast(cgutils.alloca_once(builder, array), _FLOAT.as_pointer())

    return types.CPointer(types.float32)(count), generate


def _address(builder: Any, start: Any, offset: Any, width: int) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), ir.VectorType(_FLOAT, width).as_pointer())


def _loader(width: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(builder, values[0], values[1], width), align=4)

    return intrinsic(lambda context, start, offset: (Vector(width)(start, types.intp), generate))


def _filler(width: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[0], signature.args[0], width)

    return intrinsic(lambda context, value: (Vector(width)(value), generate))


load, load_wide = _loader(LANES), _loader(WIDE)
splat, splat_wide = _filler(LANES), _filler(WIDE)


@intrinsic
def store(context: Any, start: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(builder, values[0], values[1], vector.width), align=4)

    return types.none(start, types.intp, vector), generate


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    value = _constant(x, coefficients[0])
    for coefficient in coefficients[1:]:
        value = _llvm("fmuladd")(builder, value, x, _constant(x, coefficient))
    return value


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _emit_exp2(builder: Any, x: Any) -> Any:
    # Adding 1.5 * 2**23 rounds to a whole number, and leaves that number in the low bits.
    magic = _constant(x, 12582912.0)
    shifted = builder.fadd(x, magic)
    fraction = builder.fsub(x, builder.fsub(shifted, magic))
    bits = builder.bitcast(shifted, ir.VectorType(_INT, x.type.count))
    exponent = builder.shl(builder.add(bits, _constant(bits, 127)), _constant(bits, 23))
    series = tuple(np.log(2) ** n / factorial(n) for n in range(6, -1, -1))
    return builder.fmul(_polynomial(builder, fraction, series), builder.bitcast(exponent, x.type))


def _emit_log2(builder: Any, x: Any) -> Any:
    # x = m * 2**e with m within a factor √2 of 1, and log m = 2 artanh((m - 1) / (m + 1)).
    bits = builder.bitcast(x, ir.VectorType(_INT, x.type.count))
    exponent = builder.ashr(builder.sub(bits, _constant(bits, 0x3F3504F3)), _constant(bits, 23))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, _constant(bits, 23))), x.type)
    ratio = builder.fdiv(builder.fsub(m, _constant(x, 1)), builder.fadd(m, _constant(x, 1)))
    series = tuple(2 / np.log(2) / n for n in (7, 5, 3, 1))
    scale = _polynomial(builder, builder.fmul(ratio, ratio), series)
    return _llvm("fmuladd")(builder, scale, ratio, builder.sitofp(exponent, x.type))


exp2 = _unary(_emit_exp2)  # for -126 <= x <= 127, to a relative 3e-7
log2 = _unary(_emit_log2)  # for positive normal x, to an absolute 2e-7


@helper
def fill(start: Any, offset: int, count: int, value: float) -> None:
    """Set `count` floats, a whole number of vectors."""
    for at in range(offset, offset + count, LANES):
        store(start, at, splat(value))


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line."""
    size = prod(shape)
    memory = np.empty(size + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)
