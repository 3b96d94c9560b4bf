"""The errors that users are meant to see."""

import os
import re


class InputError(ValueError):
    """A file or option cannot be used. It reads as one line, "source: problem; remedy".

    Options are named as keywords in backticks, which the command line rewrites as flags.

    Attributes
    ----------
    source
        The file, array or option at fault, if it is one alone.
    problem, remedy
        What is wrong, and what to do about it. Either may be empty where the other implies it.
    """

    def __init__(self, source: object, problem: str = "", remedy: str = "") -> None:
        self.source = None if source is None else redacted(str(source))
        self.problem, self.remedy = redacted(problem), remedy
        super().__init__(self.source, self.problem, remedy)

    def __str__(self) -> str:
        advice = "; ".join(filter(None, [self.problem, self.remedy]))
        return ": ".join(filter(None, [self.source, advice]))


class Unfinished(InputError):
    """The run stopped for a reason that may pass, so its work is kept."""


def option(keyword: str, value: object = None) -> str:
    """An option as messages name it, with its value if that matters."""
    if value is None:
        return f"`{keyword}`"
    return f"`{keyword}={value!r}`" if isinstance(value, str) else f"`{keyword}={value}`"


def check_named(given: object, keyword: str | None = None) -> None:
    """Refuse an empty name, as an unset variable leaves. It would stand for the current folder."""
    if isinstance(given, str | list | tuple) and not (given and str(given).strip()):
        subject = option(keyword) if keyword else "a file's name"
        raise InputError(None, f"{subject} is empty", "name a file")


def redacted(text: str | os.PathLike) -> str:
    """A path, URL or message without the user, password and query of any URL in it."""
    # pathlib folds the two slashes of a URL into one.
    text = re.sub(r"\b(https?|ftp|s3|gs|az):/(?!/)", r"\1://", os.fspath(text))
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"((?:://|/vsi)[^\s?]*)\?[^\s'\"]*", r"\1", text)
