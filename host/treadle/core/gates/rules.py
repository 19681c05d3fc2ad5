"""Whether a call may run: a pure verdict, with its reason."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from treadle.core.gates.matchers import Matcher, may_match, surely_matches
from treadle.core.gates.matchers import Resolve as Resolve
from treadle.core.values import Json, Setting, ToolSpec

Decision = Literal["allow", "ask", "deny"]
STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


def _could_match(glob: str) -> str:
    if not re.fullmatch(r"[\w*?\[\]!-]+", glob, re.ASCII):
        raise ValueError(f"{glob!r} can match no tool; give one name as `treadle tools` lists it, or a glob")
    return glob


ToolGlob = Annotated[str, AfterValidator(_could_match)]


class Rule(Setting):
    """One `[[gates.rules]]` table."""

    tool: ToolGlob
    """A tool's name as `treadle tools` lists it, or a glob."""
    where: dict[str, Matcher] = {}
    """A test of the top-level argument NAME, by one of these keys. A rule matches when all its tests do."""
    verdict: Decision
    """What a call that matches gets. Of several rules, the strictest wins."""

    def __str__(self) -> str:
        tests = (
            f"{argument} {kind} {value!r}"
            for argument, matcher in self.where.items()
            for kind, value in matcher.model_dump(mode="json", exclude_none=True).items()
        )
        return f"{self.verdict} {self.tool}" + (f" where {' and '.join(tests)}" if self.where else "")


class Gates(Setting):
    """One agent's `[gates]` table."""

    allow: tuple[str, ...] = ()  # Unchecked: `--allow` adds to it, and a mistake here lets nothing through.
    """Globs on the names of tools that run without asking."""
    ask: tuple[ToolGlob, ...] = ()
    """Globs for those that wait for a person."""
    deny: tuple[ToolGlob, ...] = ()
    """Globs for those that are refused."""
    rules: tuple[Rule, ...] = ()
    """[Rules that look at a call's arguments](gates.md#rules-on-arguments)."""
    default: Literal["ask", "deny"] = "ask"
    """For a call that no rule matches, unless its tool only reads and does not reach the open world."""
    expire_seconds: Annotated[float, Field(gt=0, le=10**8)] | None = None
    """After this long, an approval that nobody has decided is refused. Unset, it waits for ever, and a question 24
    hours."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a rule or a hook says of a call. Code goes by the decision, and people read the reason."""

    decision: Decision
    reason: str


def judge(gates: Gates, tool: ToolSpec, arguments: Json, resolve: Resolve) -> Verdict:
    """The strictest rule that matches. With none, a tool that only reads is allowed, and the rest get the default."""
    if matching := list(_matching(gates, tool, arguments, resolve)):
        return strictest(*matching)
    if tool.read_only and not tool.open_world:
        return Verdict("allow", "no rule matches, and the tool only reads")
    nature = "reaches the open world" if tool.read_only else "can make changes"
    return Verdict(gates.default, f"no rule matches, the tool {nature}, and the default is {gates.default}")


def restrictions(gates: Gates, tool: ToolSpec, arguments: Json | None, resolve: Resolve) -> Iterator[Verdict]:
    """Only the rules that ask or deny, and no default. Arguments that cannot be read, given as None, match them all."""
    if arguments is None:
        rules = (rule for rule in gates.rules if rule.verdict != "allow" and fnmatchcase(tool.name, rule.tool))
        yield from (Verdict(rule.verdict, f"rule: {rule}") for rule in rules)
    yield from (verdict for verdict in _matching(gates, tool, arguments or {}, resolve) if verdict.decision != "allow")


def strictest(*verdicts: Verdict) -> Verdict:
    """Deny over ask, and ask over allow. Among equals, the first."""
    return max(verdicts, key=lambda verdict: STRICTNESS[verdict.decision])


def _matching(gates: Gates, tool: ToolSpec, arguments: Json, resolve: Resolve) -> Iterator[Verdict]:
    globs: dict[Decision, tuple[str, ...]] = {"allow": gates.allow, "ask": gates.ask, "deny": gates.deny}
    for decision, patterns in globs.items():
        yield from (Verdict(decision, f"rule: {decision} {glob}") for glob in patterns if fnmatchcase(tool.name, glob))
    for rule in gates.rules:
        if fnmatchcase(tool.name, rule.tool) and _arguments_match(rule, tool, arguments, resolve):
            yield Verdict(rule.verdict, f"rule: {rule}")


def _arguments_match(rule: Rule, tool: ToolSpec, arguments: Json, resolve: Resolve) -> bool:
    matches = surely_matches if rule.verdict == "allow" else may_match
    given = _as_received(tool, arguments)
    tests = ((tool.renamed.get(key, key), matcher) for key, matcher in rule.where.items())
    return all(key in given and matches(matcher, given[key], resolve) for key, matcher in tests)


def _as_received(tool: ToolSpec, arguments: Json) -> Json:
    """The arguments under the server's own names, with its declared defaults for those that are left out."""
    schemas = tool.parameters.get("properties", {}).items()
    defaults = [(key, schema["default"]) for key, schema in schemas if schema.get("default") is not None]
    return {tool.renamed.get(key, key): value for key, value in (*defaults, *arguments.items())}


def idle_rules(gates: Gates, tools: Sequence[ToolSpec]) -> Iterator[str]:
    """A warning for each rule that tests an argument which none of its tools has."""
    for rule in gates.rules:
        matching = [tool for tool in tools if fnmatchcase(tool.name, rule.tool)]
        known = {key for tool in matching for key in (*tool.parameters.get("properties", ()), *tool.renamed.values())}
        if matching and (unknown := rule.where.keys() - known):
            yield f"The rule `{rule}` never matches: no such tool has an argument {min(unknown)!r}."
