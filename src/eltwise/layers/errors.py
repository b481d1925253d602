"""The ways to misuse a layer or a network. None of them changes it."""

from eltwise.errors import ArgumentError, DeviceError, EltwiseError


class LifecycleError(EltwiseError, RuntimeError):
    """A layer or a network is in the wrong state for what was asked of it."""


class NotBuiltError(LifecycleError):
    """`build` must come first."""


class AlreadyBuiltError(LifecycleError):
    """This can be done only before `build`."""


class ModeError(LifecycleError):
    """This needs a build for training, and the build is for inference."""


class ContextError(LifecycleError):
    """A context or a network is missing, or is being given a second time."""


class DuplicateNameError(ArgumentError):
    """A name is taken already."""


class WrongDeviceError(DeviceError):
    """An array is on another device than the layer or network."""
