"""Turn a declared group of options into keywords and a schema. The CLI reads the same records."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from textwrap import fill, indent
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args

import msgspec


@dataclass(frozen=True)
class Option:
    """What annotates an option, as in `Annotated[float, Option("Its meaning.")]`."""

    text: str
    metavar: str | None = None
    kind: Any = None  # its type in a workflow file, where Python takes more than that
    bounds: Mapping[str, float] = field(default_factory=dict)  # as for msgspec.Meta
    is_file: bool = False
    repeats: bool = False  # on the command line


def file(text: str, metavar: str = "FILE") -> Option:
    """An option that names an input."""
    return Option(text, metavar, str, is_file=True)


def files(text: str) -> Option:
    """An option that names one input or several, also by a wildcard."""
    return Option(text, "FILE", str | list[str], is_file=True, repeats=True)


def number(text: str, **bounds: float) -> Option:
    return Option(text, bounds=bounds)


@cache
def declared(*groups: type) -> dict[str, Option]:
    """The options that some groups declare themselves, each with its `kind` filled in."""
    options = {}
    for group in groups:
        for name, annotation in inspect.get_annotations(group).items():
            kind, option = get_args(annotation)
            if isinstance(kind, UnionType):
                kind = Union[*(part for part in get_args(kind) if part is not NoneType)]
            options[name] = replace(option, kind=option.kind or kind)
    return options


def take(options: dict[str, Any], *groups: type) -> dict[str, Any]:
    """Remove from `options` those of some groups, and return them."""
    return {name: options.pop(name) for name in declared(*groups) if name in options}


@cache
def schema(*groups: type) -> Any:
    """A struct whose fields are the options of some groups, with their types and ranges."""
    fields: list[Any] = []
    for name, option in declared(*groups).items():
        limits: Any = option.bounds
        kind: Any = Annotated[option.kind, msgspec.Meta(**limits)]
        fields.append((name, kind | None, None))
    settings: Any = {"frozen": True, "kw_only": True, "forbid_unknown_fields": True}
    return msgspec.defstruct("Options", fields, **settings)


def keywords[**P, T](*groups: type) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Give a function the options of some groups in place of its `**options`.

    They appear in its signature and its docstring, and any other keyword is a TypeError.
    None stands for the default.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        *own, _ = inspect.signature(function).parameters.values()
        taken, keyword = {parameter.name for parameter in own}, inspect.Parameter.KEYWORD_ONLY
        options = {name: about for name, about in declared(*groups).items() if name not in taken}
        added = [inspect.Parameter(name, keyword, default=None) for name in options]
        signature = inspect.Signature([*own, *added])

        @wraps(function)
        def checked(*arguments: P.args, **given: P.kwargs) -> T:
            signature.bind(*arguments, **given)
            for name in options.keys() & given.keys():
                if given[name] is None:
                    del given[name]
            return function(*arguments, **given)

        entries = (f"{n}\n{indent(fill(o.text, 90), '    ')}" for n, o in options.items())
        checked.__doc__ = (function.__doc__ or "").replace("**options", "\n".join(entries))
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate
