"""Triggers' templates: the part of Jinja that can only read its variables, in bounded time and space."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import filters, meta, nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_SOURCE_CHARACTERS = 200_000
MAX_OUTPUT_CHARACTERS = 1_000_000
MAX_TURNS = 100_000  # of all loops together
MAX_CPU_SECONDS = 5
MAX_ADDED_CHARACTERS = 4_000_000  # by `replace` and `join` together, which can multiply one value by another

# Left out: whatever a number in a payload could make huge, such as `center`, `indent` and `format`.
FILTERS = {
    *("abs", "capitalize", "count", "d", "default", "dictsort", "first", "float", "int", "items", "join", "last"),
    *("length", "list", "lower", "map", "max", "min", "reject", "rejectattr", "replace", "reverse", "select"),
    *("selectattr", "sort", "string", "sum", "title", "trim", "truncate", "unique", "upper"),
}
METHODS = {
    *("get", "items", "keys", "values", "startswith", "endswith", "lower", "upper", "strip", "lstrip", "rstrip"),
    *("split", "splitlines", "removeprefix", "removesuffix"),
}
STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)


class Trusted(str):
    """What the `trusted` filter gives. Whatever is made from one is a plain string again, and so is marked."""

    __slots__ = ()


@dataclass
class _Run:
    show: Callable[[object], str]
    deadline: float
    turns: int = 0
    added: int = 0

    def add(self, characters: int) -> None:
        self.added += max(characters, 0)
        if self.added > MAX_ADDED_CHARACTERS:
            raise ValueError(f"its filters add over {MAX_ADDED_CHARACTERS:,} characters")


_run: ContextVar[_Run] = ContextVar("run")


@dataclass(frozen=True)
class Template:
    variables: frozenset[str]
    own_names: frozenset[str]  # that it sets. Jinja counts one that is set within an `if` among its variables.
    _template: jinja2.Template

    def render(self, values: Mapping[str, object], show: Callable[[object], str]) -> str:
        """`show` turns each `{{ value }}` into text, and gets None for a missing one. Raises ValueError."""
        token, pieces, size = _run.set(_Run(show, time.thread_time() + MAX_CPU_SECONDS)), [], 0
        try:
            for piece in self._template.generate(values):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_OUTPUT_CHARACTERS:
                    raise ValueError(f"it comes to over {MAX_OUTPUT_CHARACTERS:,} characters")
        except Exception as error:  # A payload of the wrong shape can make a filter raise anything.
            raise ValueError(str(error)[:300]) from None
        finally:
            _run.reset(token)
        return "".join(pieces)


@lru_cache(maxsize=1024)
def compiled(source: str, expression: bool = False) -> Template:
    """An expression renders as "yes" or as nothing. Raises ValueError."""
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ValueError(f"it is over the limit of {MAX_SOURCE_CHARACTERS:,} characters; shorten it")
    if expression and source.lstrip().startswith("{{"):
        raise ValueError("write the condition without {{ and }}")
    try:
        tree = _SANDBOX.parse(f"{{% if ({source}) %}}yes{{% endif %}}" if expression else source)
        _refuse_unsupported(tree)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        tree.set_environment(_SANDBOX)
        return Template(frozenset(meta.find_undeclared_variables(tree)), _assigned(tree), _SANDBOX.from_string(tree))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of it is not valid Jinja: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise ValueError("it is nested too deeply; flatten it") from None


def _assigned(tree: nodes.Template) -> frozenset[str]:
    targets = (assignment.target for assignment in tree.find_all(nodes.Assign))
    return frozenset(target.name for target in targets if isinstance(target, nodes.Name))


def _refuse_unsupported(tree: nodes.Template) -> None:
    for statement in tree.find_all(nodes.Stmt):
        if not isinstance(statement, STATEMENTS) or getattr(statement, "recursive", False):
            raise ValueError(f"line {statement.lineno}: the only tags are if, for and set")
    for used in tree.find_all(nodes.Filter):
        if used.name not in _SANDBOX.filters:
            raise ValueError(f"there is no filter {used.name}. There are: {', '.join(_filter_names())}")


def _filter_names() -> list[str]:
    return sorted(name for name in _SANDBOX.filters if not name.startswith("_"))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict) and attribute in obj:  # So `payload.items` is the field, not the method.
            return obj[attribute]
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr in METHODS or (isinstance(obj, LoopContext) and super().is_safe_attribute(obj, attr, value))

    def wrap_str_format(self, value: Any) -> None:
        """Jinja offers a safer `format` before it asks `is_safe_attribute`. Here there is none."""

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" or not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise ValueError("* and % take numbers only, and there is no **")
        return super().call_binop(context, operator, left, right)


@jinja2.pass_context  # This keeps Jinja from calling these two early, on constants.
def _shown(context: Context, value: object) -> str:
    return _run.get().show(None if isinstance(value, jinja2.Undefined) else value)


@jinja2.pass_context
def _counted(context: Context, items: Iterable[object] | None) -> Iterator[object]:
    run = _run.get()
    for item in items or ():
        run.turns += 1
        if run.turns > MAX_TURNS or time.thread_time() > run.deadline:
            raise ValueError(f"its loops take over {MAX_TURNS:,} turns or {MAX_CPU_SECONDS} s")
        yield item


@jinja2.pass_eval_context
def _replace(context: nodes.EvalContext, s: object, old: object, new: object, count: int | None = None) -> str:
    found = str(s).count(str(old))
    _run.get().add((found if count is None or count < 0 else min(found, count)) * (len(str(new)) - len(str(old))))
    return filters.do_replace(context, str(s), str(old), str(new), count)


@jinja2.pass_eval_context
def _join(context: nodes.EvalContext, value: Iterable[object], d: object = "", attribute: str | None = None) -> str:
    items = list(value)
    _run.get().add(len(items) * len(str(d)))
    return filters.sync_do_join(context, items, str(d), attribute)


@jinja2.pass_context
def _trusted(context: Context, value: object) -> object:
    if value is None or isinstance(value, jinja2.Undefined | int | float):  # These are never marked.
        return value
    if isinstance(value, str):
        return Trusted(value)
    return Trusted(_to_json(list(value) if isinstance(value, Iterator) else value))


def _to_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent and min(indent, 8), default=lambda _: None)


_SANDBOX = _Sandbox(undefined=jinja2.ChainableUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True)
_SANDBOX.globals.clear()
_SANDBOX.filters = {name: _SANDBOX.filters[name] for name in FILTERS}
_SANDBOX.filters |= {"tojson": _to_json, "replace": _replace, "join": _join, "trusted": _trusted, "_counted": _counted}
