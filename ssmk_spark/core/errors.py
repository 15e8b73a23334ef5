"""The failures that a user is told about in one message."""


class InputError(ValueError):
    """Bad arguments, settings or input. A command exits with status 2."""


class RunError(RuntimeError):
    """A failure while running. A command exits with status 1, and can be run again."""


class DamagedFileError(RunError):
    """A stored file is missing, cut short or altered."""


class UnreadableImageError(InputError):
    """These bytes are not an image that can be decoded."""
