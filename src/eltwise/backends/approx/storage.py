"""Conversions of the 16-bit floats, in integer arithmetic where there is no instruction."""

import math

from eltwise.backends.approx.arithmetic import round_to_odd
from eltwise.backends.approx.toolkit import (
    bits,
    exponent_mask,
    instruction,
    offers,
    reinterpret,
    repeat_while,
    shift_left,
    shift_right,
    sign_bit,
)
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, UINT, DType
from eltwise.graph.node import Node
from eltwise.graph.primitives import maximum, minimum
from eltwise.graph.symbol import Symbol, convert, where

_NARROW = (FLOAT16, BFLOAT16)
_EXTRA_BITS = FLOAT32.precision - FLOAT16.precision
_EXTRA_BIAS = FLOAT32.max_exponent - FLOAT16.max_exponent


def expand_conversion(x: Symbol, dtype: DType) -> Symbol | None:
    """The conversion in simpler steps, or None if a device does it directly."""
    narrow = {x.dtype, dtype} & set(_NARROW)
    if not narrow:
        return None
    if FLOAT32 not in (x.dtype, dtype):
        single = convert(x, FLOAT32)
        if x.dtype is FLOAT64:
            single = round_to_odd(single, x - convert(single, FLOAT64))
        return convert(single, dtype)
    if dtype is BFLOAT16:
        return _to_bfloat16(x)
    if x.dtype is BFLOAT16:
        return None if offers("from_bfloat16") else _from_bfloat16(x)
    if offers("float16"):
        return None
    return _to_float16(x) if dtype is FLOAT16 else _from_float16(x)


class NarrowTwins:
    """The 16-bit form of float32 values that were read from 16 bits, and then only chosen among
    or given another sign. Storing one needs no rounding."""

    def __init__(self) -> None:
        self._bits: dict[tuple[Node, DType], Symbol] = {}

    def find(self, wide: Node, dtype: DType) -> Node | None:
        found = self._bits.get((wide, dtype))
        return None if found is None else reinterpret(found, dtype).node

    def note(self, item: Node, expanded: Node) -> None:
        if item.dtype is not FLOAT32:
            return
        if item.op == "convert" and item.args[0].dtype in _NARROW:
            self._bits[expanded, item.args[0].dtype] = bits(Symbol(item.args[0]))
        elif self._bits and item.op in ("neg", "abs", "copysign", "where"):
            # float16 converts in one instruction, which is less than narrowing a mask costs.
            for dtype in (BFLOAT16,) if item.op == "where" else _NARROW:
                if (twin := self._twin(item, dtype)) is not None:
                    self._bits[expanded, dtype] = twin

    def _twin(self, item: Node, dtype: DType) -> Symbol | None:
        operands = item.args[item.op == "where" :]
        known = [arg for arg in operands if (arg, dtype) in self._bits]
        if not known or not all(arg in known or arg.is_constant(0) for arg in operands):
            return None
        sign = sign_bit(dtype)
        first, *rest = (
            self._bits[arg, dtype]
            if arg in known
            else convert(sign * (math.copysign(1, arg.attr) < 0), UINT[16])
            for arg in operands
        )
        if item.op == "where":
            return where(Symbol(item.args[0]), first, *rest)
        if item.op == "neg":
            return first ^ sign
        magnitude = first & (sign - 1)
        return magnitude if item.op == "abs" else magnitude | (rest[0] & sign)


def _widened(x: Symbol) -> Symbol:
    return convert(bits(x), UINT[32])


def _narrowed(word: Symbol, dtype: DType) -> Symbol:
    return reinterpret(convert(word, UINT[16]), dtype)


def _from_bfloat16(x: Symbol) -> Symbol:
    return reinterpret(shift_left(_widened(x), 16), FLOAT32)


def _to_bfloat16(x: Symbol) -> Symbol:
    if offers("to_bfloat16"):
        return instruction("to_bfloat16", x, BFLOAT16)
    if not offers("flush_to_bfloat16"):
        return _round_to_bfloat16(x)
    flushed = instruction("flush_to_bfloat16", x, BFLOAT16)  # takes a subnormal number for zero
    return repeat_while(
        lambda x, _: instruction("is_subnormal", x, BOOL),
        lambda x, _: (convert(0, FLOAT32), _round_to_bfloat16(x)),
        x,
        flushed,
    )[1]


def _round_to_bfloat16(x: Symbol) -> Symbol:
    to_even = bits(x) + 0x7FFF + (shift_right(bits(x), 16) & 1)
    return _narrowed(where(x != x, 0x7FC0, shift_right(to_even, 16)), BFLOAT16)


def _from_float16(x: Symbol) -> Symbol:
    word = _widened(x)
    magnitude = word & 0x7FFF
    normal = shift_left(magnitude, _EXTRA_BITS) + (_EXTRA_BIAS << 23)
    subnormal = reinterpret(normal + (1 << 23), FLOAT32) - FLOAT16.tiny
    finite = where(magnitude < 0x400, bits(subnormal), normal)
    unsigned = where(magnitude < exponent_mask(FLOAT16), finite, normal | exponent_mask(FLOAT32))
    return reinterpret(unsigned | shift_left(word & 0x8000, 16), FLOAT32)


def _to_float16(x: Symbol) -> Symbol:
    magnitude = minimum(abs(x), 65536)
    binade = bits(maximum(magnitude, FLOAT16.tiny)) & exponent_mask(FLOAT32)
    # Adding this rounds at float16's last place, and leaves the significand in the low bits.
    shift = reinterpret(binade + (_EXTRA_BITS << 23), FLOAT32)
    significand = bits(magnitude + shift) - bits(shift)
    unsigned = shift_right(binade - ((_EXTRA_BIAS + 1) << 23), _EXTRA_BITS) + significand
    return _narrowed(where(x != x, 0x7E00, unsigned | (shift_right(bits(x), 16) & 0x8000)), FLOAT16)
