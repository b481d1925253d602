"""The errors that eltwise raises. Each is also the built-in kind that a caller would expect."""


class EltwiseError(Exception):
    """Base of every error below."""


class TraceError(EltwiseError, TypeError):
    """A formula did something that cannot be recorded once for all elements."""


class ParseError(EltwiseError, ValueError):
    """A formula given as text is malformed, too large, or uses something outside the language."""


class ArgumentError(EltwiseError, ValueError):
    """An argument has a wrong value or shape. Nothing has been written."""


class ArgumentTypeError(EltwiseError, TypeError):
    """An argument is missing, unknown, or of an unusable type. Nothing has been written."""


class DeviceError(EltwiseError, RuntimeError):
    """A device is missing, lacks what a call needs, or has failed."""


class FormatError(EltwiseError, ValueError):
    """A file is damaged or past a limit, or its format cannot express what was to be saved."""
