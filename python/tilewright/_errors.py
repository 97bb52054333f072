"""The exceptions, one for each tw_status."""


class Error(Exception):
    """The base of all that tilewright raises."""


class ArgumentValueError(Error, ValueError):
    """A wrong shape, stride, size, epilogue or schedule."""


class ArgumentTypeError(Error, TypeError):
    """A wrong type or dtype, or a missing or unused operand."""


class UnsupportedError(Error):
    """A valid call that this version or this device cannot run."""


class MissingDependencyError(Error):
    """No usable driver, GPU, NVRTC or package. The message says what to install."""


class OutOfMemoryError(Error, MemoryError):
    """The library could not get memory of its own."""


class CudaError(Error):
    """The driver or NVRTC failed."""


class FileError(Error, OSError):
    """A file could not be read or written."""


BY_STATUS = (
    Error,
    ArgumentValueError,
    ArgumentTypeError,
    UnsupportedError,
    MissingDependencyError,
    OutOfMemoryError,
    CudaError,
    FileError,
)

# Tracebacks and pickles then use the public names.
for _class in BY_STATUS:
    _class.__module__ = "tilewright"
