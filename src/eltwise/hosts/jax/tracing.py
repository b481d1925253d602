"""JAX's functions inside a formula. They take only JAX's own arrays, so they cannot be traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp

from eltwise.graph.symbol import Symbol, UntraceableError


def constant_in(array: Any) -> float | None:
    """The value of a 0-d array such as `jnp.sqrt(2.0)`. It is immutable, so it is just a number."""
    is_real = any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer))
    is_known = not isinstance(array, jax.core.Tracer)
    return float(array) if is_known and is_real and not array.shape else None


@contextmanager
def explaining_jax_calls() -> Iterator[None]:
    try:
        with jax.ensure_compile_time_eval():  # or under `jit`, `jnp.sqrt(2.0)` has no value yet
            yield
    except TypeError as error:
        if repr(Symbol) not in str(error):  # which is how JAX names what it has refused
            raise
        raise UntraceableError(
            "passes a traced value to one of JAX's functions",
            "Write eltwise's or NumPy's, such as ew.gelu for jax.nn.gelu and np.exp for jnp.exp. "
            "The op still runs on JAX's arrays.",
        ).with_traceback(error.__traceback__) from None
