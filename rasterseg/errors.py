"""The one error that users are meant to see."""


class InputError(ValueError):
    """A file or option cannot be used. The message is one line: the input, cause and remedy."""
