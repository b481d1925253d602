"""Whatever an archive holds, only our own errors come out, and quickly.

ELTWISE_FUZZ_EXAMPLES=20000 runs the random cases for longer, from a fresh seed.
"""

import json
import os
import struct
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import eltwise as ew
from eltwise.errors import DeviceError, EltwiseError, FormatError
from eltwise.formats import limits, load, save
from eltwise.graph.primitives import PRIMITIVES
from eltwise.graph.serial import operand_count
from eltwise.layers import Layer, Network
from eltwise.op import CATALOGUE
from tests.formats import version1
from tests.formats.helpers import as_tuple, entries_of, write_zip
from tests.helpers import run_python

ENTRIES = entries_of(version1.PATH)
_EXAMPLES = int(os.environ.get("ELTWISE_FUZZ_EXAMPLES", "0"))
fuzz = settings(
    max_examples=_EXAMPLES or 80,
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.eltwise"


def changed(place, value):
    """The fixture's entries, with one value in `model.json` replaced."""
    parent = manifest = json.loads(ENTRIES["model.json"])
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    return ENTRIES | {"model.json": manifest}


FLOOR = ("component", "steps", 1, "component")
WAVE = ("formulas", 1, "graphs", 0)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("version",), 2, "version is 2, and this release reads 1. Upgrade"),
        (("format",), "other", "Invalid enum value 'other'"),
        (("extra",), 1, "unknown field `extra`"),
        ((*FLOOR, "op"), "clmap", "layer 'floor': 'clmap' is not a built-in"),
        ((*FLOOR, "op"), 7, "layer 'floor': it refers to formula 7"),
        ((*FLOOR, "settings"), {"mni": 0}, "layer 'floor': clamp has no setting 'mni'"),
        ((*FLOOR, "settings"), {"min": 2, "max": 1}, "layer 'floor': .*exceeds"),
        ((*FLOOR, "settings"), {"min": "low"}, "layer 'floor': "),
        ((*FLOOR, "parameters"), {"x": "gone"}, "layer 'floor': its parameter 'gone' is not in"),
        ((*FLOOR[:-1], "sources"), ["inner"], "network 'block': .*'inner'"),
        (("component", "outputs"), ["gone"], "network 'block': .*'gone'"),
        ((*WAVE, "operations", 0), ["system", [0]], "formula 'wave': .*no such operation"),
        ((*WAVE, "operations", 0), ["sin", [0, 1]], "formula 'wave': .*2 operands, and takes 1"),
        ((*WAVE, "operations", 0), ["sin", [2]], "formula 'wave': .*does not come before"),
        ((*WAVE, "operations", 0), ["and", [0, 1]], "formula 'wave': .*must be conditions"),
        ((*WAVE, "operations", 0), ["cast", [0], "int8"], "formula 'wave': .*one of the types"),
        ((*WAVE, "results"), -1, "formula 'wave': .*results"),
    ],
)
def test_an_error_names_the_file_and_the_component(path, place, value, message):
    with pytest.raises(FormatError, match=rf"bad\.eltwise: .*{message}"):
        load(write_zip(path, changed(place, value)))


def test_a_file_cut_anywhere_is_an_error(path):
    data = version1.PATH.read_bytes()
    for length in range(0, len(data), 7):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError, match=r"bad\.eltwise: it is cut short"):
            load(path)


def test_a_flipped_bit_in_a_parameter_is_noticed(path):
    data = bytearray(version1.PATH.read_bytes())
    data[data.index(version1.ALPHA.tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(FormatError, match=r"parameters\.safetensors: .*damaged"):
        load(path)


def test_an_archive_that_was_edited_and_zipped_again_loads(path):
    text = json.dumps(json.loads(ENTRIES["model.json"]), indent=2).replace("\n", "\r\n")
    entries = ENTRIES | {"model.json": text.encode("utf-8-sig"), "__MACOSX/._model.json": b"\0"}
    x = np.linspace(-1, 1, 6)
    assert load(write_zip(path, entries))(x).tolist() == load(version1.PATH)(x).tolist()


def test_what_would_not_load_is_not_saved(path):
    part = Layer("leaf", ew.relu)
    for _ in range(limits.NESTING.most + 1):
        outer = Network("net")
        outer.add(part, "x")
        part = outer
    with pytest.raises(FormatError, match="32 levels of nesting"):
        save(part, path)
    assert not path.exists()


def _bomb(path, name, claimed_size=None, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        if name != "model.json":
            archive.writestr("model.json", ENTRIES["model.json"])
        with archive.open(name, "w") as entry:
            for _ in range(300 if method == zipfile.ZIP_DEFLATED else 1):
                entry.write(bytes(2**20))
        if claimed_size:
            archive.getinfo(name).file_size = claimed_size


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
def test_input_past_the_limits_is_refused_in_little_memory(tmp_path):
    def file(name):
        return tmp_path / f"{name}.eltwise"

    _bomb(file("bytes of text"), "model.json")
    _bomb(file("packed size"), "parameters.safetensors")
    _bomb(file("damaged"), "model.json", claimed_size=100)
    _bomb(file("deflate"), "model.json", method=zipfile.ZIP_BZIP2)
    start = '{"format": "eltwise", "version": 1, "component": '
    write_zip(file("brackets"), {"model.json": start + "[" + "[]," * 10**7 + "[]]}"})
    write_zip(file("nesting"), {"model.json": start + "[" * 10**6})
    write_zip(file("operations"), changed((*WAVE, "operations"), [["neg", [0]]] * 200_001))
    step = {"component": {"type": "layer", "name": "a", "op": "relu", "inputs": []}, "sources": []}
    write_zip(file("layers"), changed(("component", "steps"), [step] * 100_001))
    layer = step["component"] | {"parameters": {f"p{index}": "t" for index in range(250)}}
    steps = [step | {"component": layer}] * 50
    for _ in range(30):
        inner = {"type": "network", "name": "n" * 999, "inputs": [], "steps": steps, "outputs": []}
        steps = [step | {"component": inner}]
    write_zip(file("dotted names"), changed(("component", "steps"), steps))
    with file("ZIP entries").open("wb") as stream:  # sparse: all directory, by its own account
        stream.seek(2**30)
        stream.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 9, 9, 2**30, 0, 0))
    printed = run_python(f"""
        import pathlib, resource
        from eltwise.formats import load
        load({str(version1.PATH)!r})
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            try:
                load(path)
            except ew.FormatError as error:
                print(path.stem in str(error).removeprefix(str(path)) or error)
    """)
    assert printed.split("\n") == ["True"] * 10


def _load_and_run(path):
    with suppress(FormatError, DeviceError):
        component = load(path, device="cpu")
        arrays = [np.ones((2, 6), np.float32) for _ in component.inputs]
        arrays += component.parameters.values()
        with suppress(EltwiseError):
            results = component.fused(*arrays)
            grads = tuple(None if y.dtype == bool else 1 for y in as_tuple(results))
            component.fused.backward(*arrays, grad=grads if type(results) is tuple else grads[0])


def _places(value, place=()):
    children = (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    )
    return [place, *(found for key, item in children for found in _places(item, (*place, key)))]


OPERATIONS = [
    *PRIMITIVES,
    *["lt", "le", "eq", "ne", "and", "or", "xor", "not", "with_slopes", "shaped_like"],
]
OPERATIONS += ["constant", "part", "per_channel"]
TYPES = ["float16", "bfloat16", "float32", "float64", "bool", "number", "weak", "inf", "nan"]
WORDS = st.sampled_from([*OPERATIONS, *CATALOGUE, *TYPES, "x", "halves", "$float", "", "dim"])
SCALARS = st.one_of(
    st.integers(-2, 9), WORDS, st.none(), st.booleans(), st.integers(), st.text(max_size=5),
    st.floats(allow_nan=False, allow_infinity=False), st.just(10**400),
)  # fmt: skip
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=3)
)
PLACES = _places(json.loads(ENTRIES["model.json"]))[1:]
EDITS = st.lists(st.tuples(st.integers(0, 2**16), st.binary(min_size=1, max_size=4)), min_size=1)


def _edited(data, edits):
    data = bytearray(data)
    for position, new in edits:
        position %= len(data)
        data[position : position + len(new)] = new
    return bytes(data)


@fuzz
@given(edits=EDITS)
def test_random_bytes_in_the_zip(path, edits):
    path.write_bytes(_edited(version1.PATH.read_bytes(), edits))
    _load_and_run(path)


@fuzz
@given(name=st.sampled_from(sorted(ENTRIES)), edits=EDITS)
def test_random_bytes_in_an_entry(path, name, edits):
    _load_and_run(write_zip(path, ENTRIES | {name: _edited(ENTRIES[name], edits)}))


@fuzz
@given(
    place=st.sampled_from([p for p in PLACES if "variants" not in p[:3] or p[3:4] == (0,)]),
    value=VALUES,
)
def test_a_random_value_in_the_manifest(path, place, value):
    _load_and_run(write_zip(path, changed(place, value)))


@fuzz
@given(name=st.sampled_from(sorted(CATALOGUE)), data=st.data())
def test_random_settings_for_a_built_in(path, name, data):
    formula = CATALOGUE[name].formula
    chosen = data.draw(st.dictionaries(st.sampled_from(formula.named), VALUES, max_size=2))
    inputs = [key for key in formula.required if key not in chosen]
    layer = {"type": "layer", "name": "a", "op": name, "inputs": inputs, "settings": chosen}
    _load_and_run(write_zip(path, changed(("component",), layer)))


@st.composite
def _graphs(draw):
    """Mostly well formed, so that they get as far as a kernel."""
    details = {
        "constant": st.floats(-9, 9) | st.booleans() | st.sampled_from(["inf", "nan"]),
        "convert": st.sampled_from(TYPES[:6]),
        "cast": st.sampled_from(TYPES[:4]),
        "integer_power": st.integers(-70000, 70000),
        "part": st.tuples(st.integers(0, 1), st.integers(2, 3), st.booleans(), st.integers(-3, 2)),
    }
    counts = {name: operand_count(name) for name in PRIMITIVES}
    counts |= {"constant": 0, "not": 1, "part": 1, "with_slopes": 3}
    unusual = st.sampled_from([*details, *OPERATIONS[len(PRIMITIVES) :], "where", "as_number"])
    rows = []
    for name in draw(st.lists(st.sampled_from(OPERATIONS) | unusual, min_size=1, max_size=6)):
        operands = [
            len(rows) + 1 - draw(st.integers(0, len(rows) + 1)) for _ in range(counts.get(name, 2))
        ]
        rows.append([name, operands, draw(details.get(name, st.none()))])
    return {"operations": rows, "results": len(rows) + 1}


@fuzz
@given(graph=_graphs())
def test_a_random_graph(path, graph):
    variant = {"types": [["float32"], ["float32"]], "graph": 0}
    manifest = {
        "format": "eltwise",
        "version": 1,
        "component": {"type": "layer", "name": "a", "op": 0, "inputs": ["x", "y"]},
        "formulas": [{"name": "f", "graphs": [graph], "variants": [variant]}],
    }
    _load_and_run(write_zip(path, {"model.json": manifest}))
