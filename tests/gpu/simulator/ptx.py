"""Translates the PTX that NVRTC makes of our kernels into C, and loads that.

Every register is a word of raw bits. A group's threads run in turn, each up to its next barrier.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

_RUNTIME = r"""
#include <math.h>
#include <string.h>
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long u64; typedef signed char s8; typedef short s16; typedef int s32;
typedef long s64; typedef float f32; typedef double f64; typedef _Float16 f16; typedef u16 bf16;
typedef u8 b8; typedef u16 b16; typedef u32 b32; typedef u64 b64; typedef _Bool pred;
#define GET(type, word) (((union { u64 bits; type value; }){.bits = (word)}).value)
#define RAW(type, x) ({ union { u64 bits; type value; } u = {0}; u.value = (x); u.bits; })
static u64 tid, ctaid, *regions, region_count, fault;
static char shared[1 << 16] __attribute__((aligned(16)));
static int is_inside(u64 at, u64 size) {
  for (u64 n = 0; n < region_count; n++)
    if (regions[2 * n] <= at && at + size <= regions[2 * n + 1]) return 1;
  return 0;
}
static u16 to_bf16(f32 x) {
  u32 below = RAW(f32, x) & 0xffff0000, rest = RAW(f32, x) & 0xffff;
  return x != x ? 0x7fff : (below >> 16) + (rest > 0x8000 || (rest == 0x8000 && below & 0x10000));
}
"""
_LAUNCH = r"""
u64 launch(char **arguments, u64 groups, u64 threads, u64 *bounds, u64 count) {
  static Thread all[1024];
  regions = bounds, region_count = count, fault = 0;
  %s
  for (ctaid = 0; ctaid < groups && !fault; ctaid++) {
    for (tid = 0; tid < threads; tid++) all[tid].resume = 0;
    for (u64 waiting = threads; waiting && !fault;) {
      for (waiting = tid = 0; tid < threads; tid++) waiting += eltwise(all + tid);
      if (waiting %% threads) fault = 1;  // a barrier that some threads miss
    }
  }
  return fault;
}
"""
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_ORDERS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ROUNDINGS = {"rmi": "floor", "rpi": "ceil", "rzi": "trunc", "rni": "rint"}
_DECLARATION = r"\.(?:align \d+ \.)?[a-z]+(\d+) ([\w$]+)(?:\[(\d+)\])?"


def _bits(kind):
    return 8 if kind == "pred" else int(kind.lstrip("usbf"))


def _word(operand):
    if operand in ("%tid.x", "%ctaid.x"):
        return operand[1:-2]
    if operand.startswith("%"):
        return f"t->{operand[1:]}"
    if operand[:2] in ("0f", "0d"):
        return f"0x{operand[2:]}ul"
    return f"(u64){operand}ul" if re.fullmatch(r"-?\d+", operand) else f"(u64){operand}"


def _items(operand):
    return [item.strip() for item in operand.strip("{}").split(",")]


def _access(name, options, kind, place, registers):
    base, _, offset = place.strip("[]").partition("+")
    items, size = _items(registers), _bits(kind) // 8
    whole = size * len(items)
    checks = f"at % {whole}"
    if "global" in options and "nc" not in options:
        checks += f" || !is_inside(at, {whole})"
    moves = [
        f"*({kind} *)(at + {n * size}) = GET({kind}, {_word(item)});"
        if name == "st"
        else f"{_word(item)} = *({'s' if kind[0] == 's' else 'u'}{size * 8} *)(at + {n * size});"
        for n, item in enumerate(items)
    ]
    address = f"{_word(base)} + {offset or 0}"
    start = (
        f"u64 at = (u64)shared + (u32)({address});"
        if "shared" in options
        else f"u64 at = {address};"
    )
    return f"{{ {start} if ({checks}) fault = at | 1; else {{ {' '.join(moves)} }} }}"


def _comparison(order, a, b):
    unordered = f"({a} != {a} || {b} != {b})"
    if order in ("nan", "num"):
        return unordered if order == "nan" else f"!{unordered}"
    test = f"{a} {_ORDERS[order[:2]]} {b}"
    return f"{unordered} || {test}" if order[2:] else f"!{unordered} && {test}"


def _value(name, options, kind, operands):
    """An instruction's result, and its type."""
    a, b, c = ([f"GET({kind}, {_word(item)})" for item in operands] + [None] * 3)[:3]
    single, bits = "f" * (kind == "f32"), _bits(kind)
    wide = f"{kind[0]}{2 * bits}" if bits < 64 else "unsigned __int128"
    match name:
        case "mov" | "cvta":
            return a, kind
        case "mul" | "mad" if "wide" in options:
            return f"({wide}){a} * {b}" + (f" + {_word(operands[2])}" if c else ""), wide
        case "mul" if "hi" in options:
            return f"({wide}){a} * {b} >> {bits}", kind
        case "mad":
            return f"{a} * {b} + {c}", kind
        case "shl" | "shr":
            count = f"(u32){_word(operands[1])}"
            return f"{count} < {bits} ? {a} {'<<' if name == 'shl' else '>>'} {count} : 0", kind
        case "bfe" if kind[0] == "u":
            return f"{a} >> {b} & (1ul << {c}) - 1", kind
        case "min" | "max":
            picks_first = f"{a} != {a}" if "NaN" in options else f"{b} != {b}"
            return f"{picks_first} || {a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}", kind
        case "selp":
            return f"(u8){_word(operands[2])} ? {a} : {b}", kind
        case "setp":
            return _comparison(options[0], a, b), "pred"
        case "cvt" if options[-1] == "bf16":
            return f"to_bf16({a})", "bf16"
        case "cvt":
            return f"({options[-1]}){_ROUNDINGS.get(options[0], '')}({a})", options[-1]
        case "neg" | "not" | "rcp":
            return {"neg": "-", "rcp": "1 / ", "not": "!" if kind == "pred" else "~"}[
                name
            ] + a, kind
        case "abs" | "sqrt":
            return f"{'fabs' if name == 'abs' else name}{single}({a})", kind
        case "fma":
            return f"fma{single}({a}, {b}, {c})", kind
        case "copysign":
            return f"copysign{single}({b}, {a})", kind
    return f"{a} {_OPERATORS[name]} {b}", kind


def _instruction(text, number):
    if guard := re.match(r"@(!?)(%\w+)\s+(.*)", text, re.S):
        return f"if ({guard[1]}(u8){_word(guard[2])}) {{ {_instruction(guard[3], number)} }}"
    opcode, rest = [*text.split(None, 1), ""][:2]
    name, *options = opcode.split(".")
    operands = [item.strip() for item in re.findall(r"\s*\{[^}]*\}|[^,]+", rest)]
    if name == "call":
        result, function, *arguments = re.findall(r"[\w$]+", rest)
        return f"{function}({', '.join([result, *arguments])});"
    if name in ("ret", "bra", "bar"):
        wait = f"t->resume = &&wait{number}; return 1; wait{number}:;"
        return {"ret": "goto done;", "bra": f"goto {rest};", "bar": wait}[name]
    kind = options.pop()
    if name in ("ld", "st"):
        return _access(name, options, kind, *(operands if name == "st" else operands[::-1]))
    if name == "mov" and "{" in rest:
        whole, parts = sorted(operands, key=lambda item: "{" in item)
        step = _bits(kind) // len(_items(parts))
        pairs = [(n * step, _word(item)) for n, item in enumerate(_items(parts))]
        if parts == operands[1]:
            return f"{_word(whole)} = {' | '.join(f'(u64)(u{step}){w} << {n}' for n, w in pairs)};"
        return " ".join(f"{word} = (u{step})({_word(whole)} >> {n});" for n, word in pairs)
    value, result = _value(name, options, kind, operands[1:])
    return f"{_word(operands[0])} = RAW({result}, {value});"


def _body(text):
    """A function's registers, and its statements."""
    text = re.sub(
        r"\{\s*\.reg \.b16 (\w+);([^;]*);\s*\}", lambda m: m[2].replace(m[1], "%spare") + ";", text
    )
    lines, shared_bytes = [], 0
    for number, item in enumerate(re.findall(r"[{}]|[\w$]+:|[^\s{}][^;]*;", text)):
        if item in "{}" or item.endswith(":"):
            lines.append(item + ";")
        elif item.startswith((".param", ".shared")):
            bits, name, count = re.search(_DECLARATION, item).groups()
            size = int(bits) // 8 * int(count or 1)
            if item.startswith(".param"):
                lines.append(f"char {name}[{size}] __attribute__((aligned(16)));")
            else:
                lines.append(f"\n#define {name} {shared_bytes}\n")
                shared_bytes += size
        elif not item.startswith((".reg", ".pragma")):
            lines.append(_instruction(item[:-1].strip(), number))
    registers = sorted(set(re.findall(r"t->(?!resume)(\w+)", "".join(lines))))
    return f"struct {{ void *resume; u64 {', '.join(['unused', *registers])}; }}", "\n".join(lines)


def translate(ptx):
    ptx, parts = re.sub(r"//.*", "", ptx), [_RUNTIME]
    for name, values in re.findall(r"\.global \.align \d+ \.b8 (\w+)\[\d+\] = (\{.*\})", ptx):
        size = re.search(rf"{name}\[(\d+)\]", ptx)[1]
        parts.append(f"static u8 {name}[{size}] __attribute__((aligned(16))) = {values};")
    for kind, head, text in re.findall(r"\.(func|entry)([^{;]*)\{(.*?)\n\}", ptx, re.S):
        declared = re.findall(_DECLARATION, head)
        registers, statements = _body(text)
        if kind == "func":
            name = re.search(r"([\w$]+)\(\s*\.param[^()]*\)\s*$", head)[1]
            signature = ", ".join(f"char *{item[1]}" for item in declared)
            parts.append(f"static void {name}({signature}) {{ {registers} own, *t = &own;")
            parts.append(f"{statements}\ndone:; }}")
            continue
        sizes = [int(bits) // 8 * int(count or 1) for bits, _, count in declared]
        names = [item[1] for item in declared]
        pairs = list(enumerate(zip(names, sizes, strict=True)))
        parts += [f"static char {a}[{n}] __attribute__((aligned(16)));" for _, (a, n) in pairs]
        parts.append(f"typedef {registers} Thread; static int eltwise(Thread *t) {{")
        parts.append(f"if (t->resume) goto *t->resume;\n{statements}")
        parts.append("done: t->resume = &&done; return 0; }")
        parts.append(
            _LAUNCH % " ".join(f"memcpy({a}, arguments[{k}], {n});" for k, (a, n) in pairs)
        )
        parts.append(f"u64 sizes[] = {{{', '.join(map(str, sizes))}, 0}};")
    return "\n".join(parts)


def load_c(source, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")
        command = ["gcc", "-xc", "-", "-w", "-shared", "-fPIC", "-o", path, "-lm", *options]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


def load(ptx):
    return load_c(translate(ptx), "-O0", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing")
