"""The life cycle that layers and networks share."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from numpy import ndarray

from eltwise.arrays.places import Place, place_of
from eltwise.calls.explain import explain
from eltwise.calls.gradients import Needs
from eltwise.errors import ArgumentTypeError
from eltwise.layers.backward import BackwardPass, needs_of
from eltwise.layers.build import Build, Built
from eltwise.layers.context import Context
from eltwise.layers.definition import Definition
from eltwise.layers.errors import AlreadyBuiltError, ModeError, NotBuiltError
from eltwise.layers.examples import examples_for, rehearse
from eltwise.layers.forward import plan_forward_pass
from eltwise.layers.kinds import examine, is_compiling, signatures, uncompiled
from eltwise.layers.memory import SMALLEST_RESERVED, MemoryStats
from eltwise.layers.parameters import Gradients
from eltwise.layers.wiring import as_tuple
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout, Shape

Mode = Literal["training", "eval", "inference"]


class Component(Definition):
    """A `Layer` or a `Network`."""

    def __init__(self, name: str, inputs: tuple[str, ...]) -> None:
        super().__init__(name, inputs)
        self._build: Build | None = None
        self._mode: Mode | None = None  # from its own build, or from its network's

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_build": None, "_mode": None}

    # Building

    def build(self, *shapes: Any, dtype: Any = None, training: bool = False) -> Built:
        """Compile, and reserve the buffers, for one shape for each input.

        `dtype` is one type, float32 by default, or one for each input. An array may stand for a
        shape, and then gives its type, its strides and its library too.
        """
        if self._build and not self._build.is_automatic:
            raise AlreadyBuiltError(
                f"{self.name} is built already. Call reshape for other shapes, or release first."
            )
        if not isinstance(training, bool):
            raise ArgumentTypeError(f"{self.name}: `training` must be True or False.")
        built = self._rebuild(shapes, dtype, training, None)
        self._set_mode("training" if training else "inference")
        return built

    def reshape(self, *shapes: Any, dtype: Any = None) -> Built:
        """Build again for other shapes. The mode, the gradients and by default the types stay."""
        old = self._require_build("reshape")
        types = [layout.dtype for layout in old.inputs.values()]
        keeps_types = dtype is None and not any(hasattr(shape, "dtype") for shape in shapes)
        return self._rebuild(shapes, types if keeps_types else dtype, old.for_training, old.place)

    def _rebuild(
        self, shapes: Sequence[Any], dtype: Any, training: bool, place: Place | None
    ) -> Built:
        place = place or self._home()
        examples = examples_for(self.name, self.inputs, shapes, dtype, place)
        own, layouts = examine(self.name, self.inputs, examples, self.device)
        build = self._new_build(layouts, own or place, training, is_automatic=False)
        rehearse(build, examples)
        self._build = build
        for parameter in self._parameters.values():
            if training and parameter.layout.nbytes < SMALLEST_RESERVED:  # the rest have buffers
                parameter.gradient_or_zeros()
        return build.summary()

    def _home(self) -> Place:
        """The library that is expected when only shapes are known: that of the parameters."""
        places = (place_of(item.array) for item in self._parameters.values())
        return next(places, self._require_context().place)

    def _new_build(
        self, layouts: Sequence[Layout], place: Place, training: bool, *, is_automatic: bool
    ) -> Build:
        inputs = dict(zip(self.inputs, layouts, strict=True))
        return Build(self.fused, inputs, self._parameters, place, training, is_automatic)

    def _build_as_needed(self, inputs: Sequence[Any]) -> None:
        old = self._build
        place, layouts = examine(self.name, self.inputs, inputs, self.device)
        if old and not old.misfit(layouts):
            return
        if self._context is None and self._network is None:
            self.set_context(Context(inputs[0] if inputs else "cpu"))
        self._require_context()
        training, is_automatic = (old.for_training, old.is_automatic) if old else (True, True)
        place = place or self._home()
        self._build = self._new_build(layouts, place, training, is_automatic=is_automatic)
        if old is None and self._mode != "eval":
            self._set_mode("training")

    def release(self) -> None:
        """Undo the build, and give up its memory. Results that are still held stay valid.

        The gradients and the mode stay as far as another build in its network has them.
        """
        lineage = list(self._lineage())
        mode = next((outer._mode for outer in lineage[1:] if outer._build), None)
        for member in self._family():
            member._build, member._mode = None, mode
        built = (member for member in lineage[-1]._family() if member._build)
        in_use = {item for member in built for item in member._parameters.values()}
        for parameter in set(self._parameters.values()) - in_use:
            parameter.keep(None)

    def _require_build(self, action: str) -> Build:
        if self._build is None:
            alone = f" To run apart from {self._network}, it needs a build of its own."
            raise NotBuiltError(
                f"{self.name}: {action} needs a build. Call build with the inputs' shapes first."
                + (alone if self._network is not None else "")
            )
        return self._build

    @property
    def is_built(self) -> bool:
        return self._build is not None

    @property
    def input_layouts(self) -> tuple[Layout, ...]:
        """The `shape` and `dtype` that each input is built for."""
        return tuple(self._require_build("input_layouts").inputs.values())

    @property
    def output_shapes(self) -> tuple[Shape, ...]:
        return tuple(layout.shape for layout in self._require_build("output_shapes").outputs)

    @property
    def workspace_bytes(self) -> int:
        return self._require_build("workspace_bytes").summary().workspace_bytes

    # Modes

    @property
    def training(self) -> bool:
        """Whether it is in training mode. No element-wise result depends on that."""
        return self._mode == "training"

    def train(self, mode: bool = True) -> Self:
        if mode or self._mode != "inference":
            self._require_training("a mode")
            self._set_mode("training" if mode else "eval")
        return self

    def eval(self) -> Self:
        return self.train(False)

    def _set_mode(self, mode: Mode) -> None:
        """A member with a build of its own takes only a mode which that build allows."""
        for member in self._family():
            if member._build is None or member._build.for_training == (mode != "inference"):
                member._mode = mode

    def _require_training(self, action: str) -> None:
        if self._mode is None:
            self._require_build(action)
        if self._mode == "inference":
            raise self._for_inference(action)

    def _for_inference(self, action: str) -> ModeError:
        return ModeError(
            f"{self.name} is built for inference, and {action} needs a build for training. Call "
            "release, then build with training=True."
        )

    # Running

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """`forward`, after building or reshaping if these inputs need it."""
        return self._forward(inputs, out, True)

    def forward(self, *inputs: Any, out: Any = None) -> Any:
        """The result, or a tuple of them, for inputs no larger than the built ones."""
        return self._forward(inputs, out, False)

    def _forward(self, inputs: tuple[Any, ...], out: Any, may_build: bool) -> Any:
        if not (inputs and type(inputs[0]) is ndarray) and is_compiling():
            return uncompiled(self._forward)(inputs, out, may_build)
        arrays = inputs
        for parameter in self._parameters.values():
            arrays += (parameter.array,)
        key = signatures(arrays) if out is None else ("out", signatures((out, *arrays)))
        run = self._build.plans.get(key) if self._build else None
        if run is None and may_build:
            self._build_as_needed(inputs)  # which may move the parameters
            return self._forward(inputs, out, False)
        if run is None:
            build = self._require_build("forward")
            run = plan_forward_pass(build, inputs, out)
            build.remember(key, run)
        return run(*arrays) if out is None else run(*arrays, out=out)

    def backward(
        self,
        *inputs: Any,
        grad: Any,
        wrt: str | Sequence[str] | None = None,
        out: Any = None,
        accumulate: float | Sequence[float] | None = None,
        output: Any = None,
    ) -> tuple[Any, ...]:
        """The inputs' gradients. Those of the parameters go to `gradients`.

        `wrt` names the inputs and parameters to compute and return instead. `accumulate` is one
        factor for the arrays in `out` and for the parameters' gradients, or else one for each
        gradient returned. The inputs may be left out where `needs` says so.
        """
        if type(grad) is not ndarray and is_compiling():
            options = {"wrt": wrt, "out": out, "accumulate": accumulate, "output": output}
            return uncompiled(self.backward)(*inputs, grad=grad, **options)  # type: ignore[no-any-return]
        build = self._require_build("backward")
        names = None if wrt is None else tuple(map(str, as_tuple(wrt)))
        arguments = (grad, output, out, *inputs)
        for parameter in self._parameters.values():
            arguments += (parameter.array,)
        key = (names, signatures(arguments))
        run = build.plans.get(key)
        if run is None:
            if not build.for_training:
                raise self._for_inference("backward")
            run = BackwardPass(build, inputs, names, grad, output, out).run
            build.remember(key, run)
        return run(inputs, grad, output, out, accumulate)

    def synchronize(self) -> None:
        """Wait until the device has finished what it was given."""
        (self._build or self._require_context()).synchronize()

    @property
    def gradients(self) -> Gradients:
        """The parameters' gradients by name, which are zero until a backward pass."""
        self._require_training("gradients")
        return Gradients(self._parameters)

    def zero_gradients(self) -> None:
        for parameter in self._parameters.values():
            parameter.keep(None)

    def needs(self, wrt: str | Sequence[str] | None = None) -> Needs:
        """What `backward` must be given besides `grad`: "nothing", the "output" or the "inputs"."""
        return needs_of(self._require_build("needs"), wrt)

    # Reports

    def memory_stats(self) -> MemoryStats:
        """The bytes that it and everything inside it hold now."""
        builds = [member._build for member in self._family() if member._build]
        parts = [build.memory_stats() for build in builds]
        for item in self._distinct_parameters():
            parts.append(MemoryStats.on(place_of(item.array), parameter=item.layout.nbytes))
        for item in self._parameters.values():
            parts.append(MemoryStats.on(place_of(item.array), gradient=item.own_gradient_bytes))
        return sum(parts, MemoryStats())

    def explain(self) -> str:
        """The formula, its gradients and the kernels, for the built shapes."""
        request = self._require_build("explain").request()
        with COMPILE_LOCK:
            return explain(self.fused.formula, request)

    def __str__(self) -> str:
        if isinstance(description := self.metadata.get("description"), str):
            return description
        lines = [self._title(), *self._contents()]
        lines.append(f"device: {self.device or 'none yet'}")
        lines.append(f"{self._mode}: {self._build}" if self._build else "not built")
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return f"<eltwise {self._title()}>"

    def _title(self) -> str:
        return f"{type(self).__name__} {self.name!r}: {self._applied_to(self.inputs)}"

    def _applied_to(self, sources: Sequence[str]) -> str:
        raise NotImplementedError

    def _contents(self) -> Iterator[str]:
        """A line for each thing inside it."""
        yield from ()
