"""The errors that users are meant to see."""


class InputError(ValueError):
    """A file or option cannot be used. The message is one line: the input, cause and remedy."""


class Unfinished(InputError):
    """The run stopped for a reason that may pass, so its work is kept."""
