"""The other libraries. Each turns a cell, its inputs and its expected results into contenders."""

from benchmarks.peers import jax_jit, numpy_family, pytorch

PEERS = {
    "eager": pytorch.eager,
    "inductor": pytorch.inductor,
    "jax": jax_jit.contenders,
    "numpy": numpy_family.plain_numpy,
    "numexpr": numpy_family.compiled_numexpr,
}
