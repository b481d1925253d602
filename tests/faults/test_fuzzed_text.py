"""Whatever the text, `parse` and a call of its op raise only our own errors."""

import contextlib
import inspect
import keyword
import os
import sys
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import eltwise as ew
from eltwise.op import CATALOGUE
from tests.helpers import run_python

fuzz = settings(
    max_examples=int(os.environ.get("ELTWISE_TEST_SEEDS", "200")),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}  # Python reads these as ASCII
NAMES = ["x", "y", "x", "y", "self", "args", "out", "π", "pi", "inf", "nan", "exp", "__debug__"]
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "-0.0", "1e308", "1e999", "5e-324", "10" * 12, "True"]
SETTINGS = ["None", "False", "'tanh'", "'max'", "'relu'", "''", "()", "[]", "(1, 2)", "(x, y, 1)"]
OPERATORS = [*"+-*/%&|^<>", "//", "**", "<=", ">=", "==", "!="]
PIECES = [
    *NAMES,
    *NUMBERS,
    *OPERATORS,
    *keyword.kwlist,
    *(word.translate(FULL_WIDTH) for word in keyword.kwlist),
    *"()[]{},.:;=#'\"\\ \t\n\r\f\0~@",
    *["gelu(", "'\\d'", "f'{", "...", "0x", "1_", "1j", "\ud800", "\ufeff"],
]


@st.composite
def calls(draw, values):
    """A built-in with about the right arguments, any of which may be a setting instead."""
    name = draw(st.sampled_from(sorted(CATALOGUE)) | st.sampled_from(["glu", "combine", "clamp"]))
    argument = st.one_of(values, values, st.sampled_from(SETTINGS))
    texts = []
    for key, parameter in inspect.signature(CATALOGUE[name]).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            texts += draw(st.lists(argument, max_size=2))
        elif parameter.default is parameter.empty:
            texts.append(draw(argument))
        elif draw(st.booleans()):
            texts.append(f"{key}={draw(argument)}")
    return f"{name}({', '.join(texts)})"


expressions = st.recursive(
    st.sampled_from(NAMES[:4]) | st.sampled_from(NAMES + NUMBERS),
    lambda values: st.one_of(
        calls(values),
        st.builds("({} {} {})".format, values, st.sampled_from(OPERATORS), values),
        st.builds("{}{}".format, st.sampled_from("-+~"), values),
    ),
    max_leaves=6,
)


def parse_and_call(text):
    with warnings.catch_warnings(action="error"), contextlib.suppress(ew.EltwiseError):
        op = ew.parse(text)
        arrays = [np.ones((2, 6), np.float32) for _ in inspect.signature(op).parameters]
        op.backward(*arrays, grad=op(*arrays))


@fuzz
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
@example("if".translate(FULL_WIDTH))
@example("1if x else 2")
@example("gelu(x, '\\d')")
def test_any_text(text):
    parse_and_call(text)


@fuzz
@given(st.lists(expressions, min_size=1, max_size=2).map(", ".join))
@example("glu(x, dim=None)")
def test_any_expression(text):
    parse_and_call(text)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_text_past_the_limits_is_refused_with_little_memory_and_time():
    output = run_python("""
        import resource, time
        pairs = ["()", "[]", "{}", ("exp(", ")"), ("-", ""), ("x**", ""), ("", ".a"),
                 ("", "()"), ("lambda:", ""), ("x if x else ", ""), ("f'{", "}'"), ("", "9")]
        texts = ["x" * 10**8, "9" * 49_000]
        for left, right in pairs:
            depth = 49_000 // len(left + right)
            texts.append(left * depth + "1" + right * depth)
        with open("/proc/self/statm") as status:
            cap = int(status.read().split()[0]) * resource.getpagesize() + (64 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
        for text in texts:
            try:
                ew.parse(text)
            except ew.ParseError as error:
                print(len(str(error)) < 400)
    """)
    assert output.split() == ["True"] * 14


def test_a_short_text_cannot_ask_for_endless_work():
    with pytest.raises(ew.ArgumentError, match="over 512 pieces"):
        ew.parse("glu(" * 40 + "x" + ")" * 40)(np.ones(0))
