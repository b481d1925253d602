"""A Mila archive to a model."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from eltwise.errors import FormatError
from eltwise.formats import limits, zips
from eltwise.formats.json_text import converted, parsed, report_unknown
from eltwise.formats.mila import components
from eltwise.formats.mila.components import COMPONENTS, DEVICES, PRECISIONS, VERSION, Wiring
from eltwise.formats.model import Model, Names, Step
from eltwise.formats.reading import within

_TYPES = {number: name for name, number in PRECISIONS.items()}


class _Meta(Struct):
    type: str = ""
    version: int = 0
    template_device: str = ""
    template_precision: int = -1
    template_function: str | None = None


class _Network(Struct):
    name: str = "network"
    format_version: int = 0
    num_components: int | None = None


class _Child(Struct):
    name: str
    path: str


class _Expected(NamedTuple):
    type: str | None
    device: str | None
    precision: int | None


def read(
    path: Path, *, type: str | None = None, template_device: str | None = None, dtype: Any = None
) -> Model:
    """Each option is a check that Mila's loader makes against its template arguments."""
    precision = None if dtype is None else components.precision_of(dtype)
    with zips.opened(path) as entries:
        archive = _Archive(entries, path, _Expected(type, template_device, precision))
        model = archive.network() if "network/meta.json" in entries.names else archive.alone()
    devices = [step.metadata["mila"]["template_device"] for step in model.steps if step.op]
    return dataclasses.replace(model, device=DEVICES[devices[0]] if devices else "cpu")


class _Archive:
    def __init__(self, entries: zips.Entries, path: Path, expected: _Expected) -> None:
        self._entries = entries
        self._path = path
        self._expected = expected

    def alone(self) -> Model:
        """A component that was saved by itself, which may be a composite."""
        root = self.component("", "component")
        if root.kind != "composite":
            return Model.of_layer(root)
        names = sorted(name for name in self._entries.names if name.endswith("/meta.json"))
        limits.STEPS.check(len(names))
        return _side_by_side(root.name, self._children(names) or [root])

    def _children(self, metas: list[str]) -> list[Step]:
        found = (self.component(n.removesuffix("meta.json"), n.split("/")[-2]) for n in metas)
        return [step for step in found if step.kind != "composite"]

    def network(self) -> Model:
        with within("network/meta.json"):
            meta = converted(self._values("network/meta.json"), _Network)
            _check_version(meta.format_version)
        listed = [name for name in self._entries.names if name.startswith("network/component_")]
        if meta.num_components not in (None, len(listed)):
            raise FormatError(f"it lists {len(listed)} of its {meta.num_components} components.")
        limits.STEPS.check(len(listed))
        # A composite's children lie in folders of its own. Some components save nothing.
        folders: dict[str, list[str]] = {}
        for name in sorted(self._entries.names):
            if name.endswith("/meta.json"):
                top = "/".join(name.split("/")[:2])
                folders.setdefault(top, []).append(name)
        steps = []
        for entry in sorted(listed):
            with within(entry):
                child = converted(self._values(entry), _Child)
            own = folders.pop(child.path, [])
            steps += self._children(own) if own else [Step(child.name, "unknown", (), ())]
        if components.WIRING in self._entries.names:
            with within(components.WIRING):
                wiring = parsed(self._entries.text(components.WIRING), Wiring)
                return _wired(meta.name, steps, wiring)
        return _side_by_side(meta.name, steps)

    def component(self, folder: str, name: str) -> Step:
        values = self._values(f"{folder}meta.json")
        name = values["name"] if isinstance(values.get("name"), str) else name
        kind = values.get("type")
        if "child_count" in values:
            return Step(name, "composite", (), ())
        if isinstance(kind, str) and kind not in COMPONENTS and self._expected.type is None:
            return Step(name, kind, (), ())
        with within(f"component {name!r}"):
            meta = converted(values, _Meta)
            self._check(meta)
            given = self._values(f"{folder}config.json")
            if meta.type == "Activation" and meta.template_function is not None:
                given["activation_type"] = meta.template_function  # which is the one that runs
            with within("config.json"):
                config = converted(given, COMPONENTS[meta.type])
                op, settings = config.meaning()
        report_unknown(f"{self._path}: component {name!r}", given, config.__struct_fields__)
        notes = {
            "type": meta.type,
            "template_device": meta.template_device,
            "dtype": _TYPES[meta.template_precision],
        }
        inputs = ("x", "other") if meta.type == "Residual" else ("x",)
        return Step(name, meta.type, inputs, ("y",), op, settings, metadata={"mila": notes})

    def _check(self, meta: _Meta) -> None:
        """In Mila's order."""
        _check_version(meta.version)
        expected = self._expected
        for what, found, wanted, known in (
            ("type", meta.type, expected.type, COMPONENTS),
            ("device", meta.template_device, expected.device, DEVICES),
            ("precision", meta.template_precision, expected.precision, _TYPES),
        ):
            choices = list(known) if wanted is None or found not in known else [wanted]
            if found not in choices:
                shown = [_TYPES.get(item, item) for item in (found, *choices)]  # type: ignore[arg-type]
                raise FormatError(
                    f"its {what} is {shown[0]!r}, and must be {' or '.join(map(repr, shown[1:]))}."
                )

    def _values(self, name: str) -> dict[str, Any]:
        text = self._entries.text(name)
        with within(name):
            values = parsed(text, dict[str, Any])
        # Mila drops these as it reads.
        return {
            key: value
            for key, value in values.items()
            if value is not None and value != [] and not isinstance(value, dict)
        }


def _check_version(version: int) -> None:
    if version != VERSION:
        raise FormatError(f"its version is {version}, and must be {VERSION}.")


def _wired(name: str, steps: list[Step], wiring: Wiring) -> Model:
    by_name = {step.name: step for step in steps}
    if sorted(step.name for step in steps) != sorted(entry[0] for entry in wiring.steps):
        raise FormatError("it does not name each of the archive's components once.")
    ordered = [
        dataclasses.replace(by_name[own], inputs=inputs, outputs=(output,))
        for own, inputs, output in wiring.steps
    ]
    return Model(name, wiring.inputs, wiring.outputs, ordered)


def _side_by_side(name: str, steps: list[Step]) -> Model:
    names = Names()
    apart = [
        dataclasses.replace(
            step,
            inputs=tuple(names.new(f"{step.name}.{item}") for item in step.inputs),
            outputs=tuple(names.new(f"{step.name}.{item}") for item in step.outputs),
        )
        for step in steps
    ]
    inputs = tuple(item for step in apart for item in step.inputs)
    return Model(name, inputs, (), apart, is_wired=False)
