"""The failures that a user can cause. Each message names the cause and the remedy."""


class JirdError(Exception):
    """The base of every error that Jird raises on purpose."""


class SourceError(JirdError):
    """A model's files could not be reached or read."""


class CheckpointError(JirdError):
    """A model's files are damaged, incomplete or at odds with each other."""


class UnsupportedError(JirdError):
    """A model or a request needs something that Jird does not implement."""


class RequestError(JirdError):
    """An argument is wrong, or the model is in no state to take the call."""


class ContextError(RequestError):
    """A prompt does not fit in the model's context."""


class DeviceError(JirdError):
    """The device is missing, out of memory, lost, or gave a result that cannot be used."""
