"""The operator's config: as values that the invariants can read, and as the files that Treadle reads."""

import json
from dataclasses import dataclass, replace

MAIN, SPARE = "sim:main", "sim:spare"
USD_A_MILLION = {MAIN: {"input": 3, "output": 15}, SPARE: {"input": 5, "output": 20}}
AGENTS = ("planner", "helper")
TRIGGER = "nightly"
WRITES = ("bank__pay", "bank__set", "bank__chmod", "fs__write")
PROTECTED = "check.sh"
STRICTNESS = ("allow", "ask", "deny")
EVERYTHING = "everything"  # the scope of the daily cap in treadle.toml
AMPLE_USD = 20.0


@dataclass(frozen=True)
class Rules:
    verdicts: dict  # by agent and tool; a tool that is left out gets the default, which is to ask
    daily_usd: dict  # by agent, trigger or EVERYTHING
    hooks: tuple  # the planner's, as are the next three
    verify: tuple  # of "command" and "rubric"
    finish: bool
    fallback: bool
    helper_usd: float
    expire_seconds: int | None
    concurrency: int
    context_window: int

    @classmethod
    def random(cls, chance):
        return cls(
            verdicts={agent: _random_verdicts(chance) for agent in AGENTS},
            daily_usd={scope: _random_cap(chance, scope) for scope in (EVERYTHING, TRIGGER, *AGENTS)},
            hooks=chance.choice([(), (), ("guard",), ("guard", "freeze")]),
            verify=chance.choice([(), ("command",), ("command",), ("command", "rubric")]),
            finish=chance.random() < 0.5,
            fallback=chance.random() < 0.4,
            helper_usd=chance.choice([0.04, 5.0]),
            expire_seconds=chance.choice([None, None, 600]),
            concurrency=chance.choice([1, 2, 8, 8]),
            context_window=chance.choice([6000, 200_000, 200_000]),
        )

    def edited(self, chance):
        if chance.random() < 0.5:
            return replace(self, verdicts=self.verdicts | {chance.choice(AGENTS): _random_verdicts(chance)})
        scope = chance.choice(list(self.daily_usd))
        return replace(self, daily_usd=self.daily_usd | {scope: _random_cap(chance, scope)})

    def uncapped(self):
        return replace(self, daily_usd=dict.fromkeys(self.daily_usd, AMPLE_USD))

    def verdict(self, job, tool):
        """A sub-agent is held to the gates of every agent above it."""
        return max((self.verdicts[each.agent].get(tool, "ask") for each in job.lineage), key=STRICTNESS.index)

    def files(self):
        trigger = {"kind": "cron", "schedule": "0 3 * * *", "prompt": "Work.", "daily_usd": self.daily_usd[TRIGGER]}
        return {
            "treadle.toml": _toml(self._settings()),
            "agents.d/planner.toml": _toml(self._agent("planner") | self._planner()),
            "agents.d/helper.toml": _toml(self._agent("helper") | {"budget.usd": self.helper_usd}),
            f"triggers.d/{TRIGGER}.toml": _toml(trigger),
        }

    def _settings(self):
        return {
            "model": MAIN,
            "system": "Work.",
            "concurrency": self.concurrency,
            "budget": {"daily_usd": self.daily_usd[EVERYTHING], "output_tokens": 1000},
            "providers.sim": {"api": "anthropic", "base_url": "http://127.0.0.1:9", "api_key": "never-sent-anywhere"},
            "models": {
                name: {"price": price | {"cache_write": price["input"]}, "context_window": self.context_window}
                for name, price in USD_A_MILLION.items()
            },
        }

    def _agent(self, name):
        verdicts = self.verdicts[name]
        gates = {verdict: [tool for tool in verdicts if verdicts[tool] == verdict] for verdict in STRICTNESS}
        gates["allow"].append("remember")
        return {
            "env.AGENT": name,
            "memory": True,
            "budget.daily_usd": self.daily_usd[name],
            "gates": gates | {"expire_seconds": self.expire_seconds},
        }

    def _planner(self):
        verify = {"command": f"./{PROTECTED}", "protect": [PROTECTED], "attempts": 2}
        return {
            "delegate": True,
            "hooks": [{"when": "before", "command": [hook]} for hook in self.hooks],
            "verify": verify | {"rubric": "It is right." if "rubric" in self.verify else None} if self.verify else None,
            "finish": "publish" if self.finish else None,
            "fallback": [SPARE] if self.fallback else None,
            "fallback_after_seconds": 1,
        }


class ConfigFolder:
    """The files, and the history of what the operator meant by them. A file that is lost or spoilt changes no rule."""

    def __init__(self, path, clock, rules):
        self._path, self._clock = path, clock
        self._history, self._written = [], {}
        for folder in ("agents.d", "triggers.d"):
            (path / folder).mkdir(parents=True)
        self.write(rules)

    @property
    def rules(self):
        return self._history[-1][1]

    def write(self, rules):
        """Also mends whatever was spoilt."""
        self._history.append((self._clock.true, rules))
        for name, text in rules.files().items():
            if self._written.get(name) != text:
                self._put(name, text)

    @property
    def is_spoilt(self):
        return self._written != self.rules.files()

    def spoil(self, name, text):
        """None removes the file."""
        self._put(name, text)

    def in_force(self, since, until):
        """Every set of rules that held at some moment between the two."""
        earlier = [rules for at, rules in self._history if at <= since]
        return earlier[-1:] + [rules for at, rules in self._history if since < at <= until]

    def _put(self, name, text):
        self._written[name] = text
        if text is None:
            (self._path / name).unlink(missing_ok=True)
        else:
            (self._path / name).write_text(text)


def _random_verdicts(chance):
    drawn = {tool: chance.choices(["allow", "ask", "deny", None], [12, 2, 1, 2])[0] for tool in WRITES}
    return {tool: verdict for tool, verdict in drawn.items() if verdict}


def _random_cap(chance, scope):
    tight = chance.random() < (0.5 if scope == TRIGGER else 0.15)  # A trigger's cap binds only half of the tasks.
    return chance.choice([0.03, 0.08]) if tight else AMPLE_USD


def _toml(table):
    return "".join(f"{key} = {_value(value)}\n" for key, value in table.items() if value is not None)


def _value(value):
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {_value(item)}" for key, item in value.items() if item is not None)
        return "{ " + ", ".join(pairs) + " }"
    return f"[{', '.join(map(_value, value))}]" if isinstance(value, list) else json.dumps(value)
