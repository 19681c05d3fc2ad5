"""Tools that keep their own list of effects, and the operator's commands: hooks, the verifier and finish."""

import json
from pathlib import Path

import anyio

from simulation.product import Catalog, Finished, InputNeeded, Lost, Result, ToolSpec
from simulation.provider import job_named_in
from simulation.records import Effect, Excused, Published, Screened, Verified, signature
from simulation.rules import PROTECTED

IDEMPOTENT = "bank__set"
EXECUTABLE = 0o755


def _spec(name, *arguments, **hints):
    server, _, remote_name = name.partition("__")
    schema = {"type": "object", "required": list(arguments)}
    return ToolSpec(name=name, description=name, parameters=schema, server=server, remote_name=remote_name, **hints)


CATALOG = Catalog(
    tools=(
        _spec("bank__chmod", "key"),
        _spec("bank__look", "key", read_only=True),
        _spec("bank__pay", "key"),
        _spec(IDEMPOTENT, "key", idempotent=True),
        _spec("fs__write", "path", "content"),
    )
)


class Tools:
    """Stands where the supervisor of MCP servers does."""

    def __init__(self, world):
        self._world, self._records, self._chance = world, world.records, world.chance("tools")
        self.askers = {}  # the job that last asked for each write
        self.unanswered = {}  # by signature: writes that took place, and whose answer never reached Treadle

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        pass

    def configure(self, entries):
        pass

    async def catalog(self, scope):
        allowed = scope.names
        return Catalog(tools=tuple(tool for tool in CATALOG.tools if allowed is None or tool.server in allowed))

    async def call(self, scope, tool, arguments, *, on_progress, answer=None, caller=None, page_bytes=None):
        await self._world.daemon.process.go_on()
        if tool.read_only:
            return await self._read()
        job = self.askers.get(signature(tool.name, arguments))
        if job is None:
            self._records.faults.append(f"{tool.name} was sent from a reply that was cut off or disowned")
            return Result(text="Done.")
        outcome = self._refusal(answer) or await self._write(job, tool.name, arguments)
        job.answered_at = self._world.clock.true
        return outcome

    async def _read(self):
        await anyio.sleep(self._chance.uniform(0.005, 0.1))
        if self._chance.random() < self._world.weather.tool_fails:
            return Lost("No answer came.")
        return Result(text="a line of figures\n" * self._chance.choice([1, 1, 1, 600]))

    def _refusal(self, answer):
        """An outcome in which the tool surely did nothing."""
        if answer:
            return Result(text="Declined.", is_error=True) if answer.content is None else None
        if self._chance.random() >= self._world.weather.tool_fails / 3:
            return None
        if self._chance.random() < 0.5:
            return Result(text="Try later.", is_error=True)
        self._records.reach("a server asks a question")
        return InputNeeded(message="Are you sure?", form={"type": "object"}, ticket={})

    async def _write(self, job, tool, arguments):
        world, chance = self._world, self._chance
        lines_lost = _change_files(job, tool, arguments)
        call = signature(tool, arguments)
        self._records.add(Effect(job, tool, call, job.answered_at, lines_lost))
        self.unanswered[call] = (tool, arguments)
        if chance.random() < world.weather.kill_in_write:
            world.daemon.process.kill("killed inside a write")
        await anyio.sleep(chance.uniform(0.005, 0.2))
        if chance.random() < world.weather.tool_fails:
            self._records.reach("a write's answer is lost", job)
            return Lost("No answer came.")
        self.unanswered.pop(call, None)
        return Result(text="Done.")


def _change_files(job, tool, arguments):
    """Returns the lines that are gone."""
    if tool == "bank__chmod":
        (job.workspace / PROTECTED).chmod(0o644)
    if tool != "fs__write":
        return ()
    path = job.workspace / arguments["path"]
    before = path.read_text().splitlines() if path.exists() else []
    path.write_text(arguments["content"])
    return tuple(line for line in before if line not in arguments["content"].splitlines())


class Commands:
    """Stands where Treadle starts a process."""

    def __init__(self, world):
        self._world, self._records, self._chance = world, world.records, world.chance("commands")
        self.freeze = 0  # the number of the freeze that is on, if any; each is a new question

    async def capture(self, argv, *, env, stdin, **options):
        await self._world.daemon.process.go_on()
        given = json.loads(stdin)
        if "publish" in argv[-1]:
            return await self._publish(job_named_in(given["prompt"], self._records))
        call = signature(given["tool"], given["arguments"])
        if not (job := self._world.tools.askers.get(call)):
            return Finished(0, "")
        hook = Path(argv[0]).name
        self._records.add(Screened(job, call, hook, **self._hook_says(hook, call, "planner")))
        said = self._hook_says(hook, call, env["AGENT"])
        await anyio.sleep(0.01)
        return Finished(0, json.dumps(said))

    async def verify(self, confinement, *arguments, **options):
        await self._world.daemon.process.go_on()
        job = job_named_in(Path(confinement.workspace).name, self._records)
        passed = self._chance.random() < 0.7
        self._records.add(Verified(job, passed, (job.workspace / PROTECTED).stat().st_mode & 0o777 != EXECUTABLE))
        await anyio.sleep(self._chance.uniform(0.01, 0.1))
        return Finished(0, "") if passed else Finished(1, "a test failed\n" * self._chance.choice([1, 900]))

    def _hook_says(self, hook, call, agent):
        """The guard looks after the planner's work, and lets through whatever runs in another environment."""
        if hook == "freeze":
            return {"verdict": "ask" if self.freeze else "allow", "reason": f"freeze {self.freeze} is on"}
        verdicts = ["deny", "ask", "ask", "allow", "allow", "allow"] if agent == "planner" else ["allow"]
        return {"verdict": verdicts[sum(call.encode()) % len(verdicts)], "reason": "the guard has doubts"}

    async def _publish(self, job):
        world, chance = self._world, self._chance
        if chance.random() < world.weather.tool_fails / 2:
            self._records.add(Excused(job, "failed"))
            return Finished(1, "refused")
        self._records.add(Published(job))
        if chance.random() < world.weather.kill_in_write:
            world.daemon.process.kill("killed inside finish")
        await anyio.sleep(chance.uniform(0.01, 0.1))
        if chance.random() < 2 * world.weather.tool_fails:  # Few tasks get this far.
            self._records.reach("finish times out", job)
            return Finished(None, "", timed_out=True)
        return Finished(0, "")
