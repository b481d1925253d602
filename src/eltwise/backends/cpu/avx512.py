"""Instructions of AVX-512 that LLVM has no general name for, and offers for one register only."""

from collections.abc import Callable

from eltwise.backends.cpu.ir import Value

_THREE_QUARTERS_TO_THREE_HALVES_OR_NAN = 0b1111
_SUBNORMAL = 0b10_0000
_USUAL_ROUNDING = 4


def _width(x: Value) -> int:
    return 16 if x.element == "float" else 8


def _immediate(x: Value, number: int, type: str = "i32") -> Value:
    return Value(x.function, type, str(number))


def _unmasked(name: str, x: Value, *settings: Value) -> Value:
    name = f"llvm.x86.avx512.mask.{name}.{'ps' if x.element == 'float' else 'pd'}.512"
    every_lane = _immediate(x, -1, f"i{_width(x)}")
    return x.function.call(
        name, x.type, x, *settings, x, every_lane, _immediate(x, _USUAL_ROUNDING)
    )


INSTRUCTIONS: dict[str, Callable[[Value], Value]] = {
    "exponent": lambda x: _unmasked("getexp", x),
    "mantissa": lambda x: _unmasked(
        "getmant", x, _immediate(x, _THREE_QUARTERS_TO_THREE_HALVES_OR_NAN)
    ),
    "is_subnormal": lambda x: x.function.call(
        "llvm.x86.avx512.fpclass.ps.512", x.type_of("i1"), x, _immediate(x, _SUBNORMAL)
    ),
    "flush_to_bfloat16": lambda x: x.function.call(
        "llvm.x86.avx512bf16.cvtneps2bf16.512", x.type_of("bfloat"), x
    ).cast("bitcast", x.type_of("i16")),
}


def by_register(op: str, x: Value, lanes: int, shuffle: Callable[..., Value]) -> Value:
    """An instruction on a vector of any length."""
    if lanes > _width(x):
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (by_register(op, shuffle(x, half), lanes // 2, shuffle) for half in halves)
        return shuffle(low, range(lanes), high.text)
    if lanes < _width(x):
        padded = shuffle(x, [lane % lanes for lane in range(_width(x))])
        return shuffle(INSTRUCTIONS[op](padded), range(lanes))
    return INSTRUCTIONS[op](x)
