"""The shell's three tools, and the words in which they answer."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from treadle_servers.definitions import DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS
from treadle_servers.results import Handlers, OutcomeUnknown, ToolError, call_meta
from treadle_servers.sandbox import CannotRun
from treadle_servers.sandbox.foreground import Ran
from treadle_servers.settings import Confinement
from treadle_servers.shell import protocol
from treadle_servers.shell.job import Job
from treadle_servers.shell.session import Session, no_such_job
from treadle_servers.shell.sessions import Caller, Sessions

MAX_NAMED_PROCESSES = 5


class Shell:
    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self.sessions = Sessions(confinement)

    def handlers(self) -> Handlers:
        return {"run": self.run, "output": self.output, "input": self.input}

    def unlisted_handlers(self) -> Handlers:
        async def keep(tasks: list[str]) -> str:
            self.sessions.keep(tasks)
            return "Kept."

        async def jobs(tasks: list[str]) -> str:
            return json.dumps([_standing(job) for job in self.sessions.jobs(tasks)])

        async def stop_jobs(tasks: list[str]) -> str:
            await self.sessions.stop_jobs(tasks, "because the task was about to end")
            return "Stopped."

        async def close(tasks: list[str]) -> str:
            await self.sessions.close(tasks)
            return "Closed."

        return {protocol.KEEP: keep, protocol.JOBS: jobs, protocol.STOP_JOBS: stop_jobs, protocol.CLOSE: close}

    async def run(
        self, command: str, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS, background: bool = False
    ) -> str:
        try:
            session = await self.sessions.open(_caller())
            if background:
                return await _start_job(session, command)
            with _reporting(session):
                ran = await session.run(command, timeout_seconds)
        except (CannotRun, OSError) as error:
            raise ToolError(f"Not run: {error}") from None
        if ran is None:
            raise self._killed("It was killed from outside this call.", "")
        text = "\n".join([ran.output or "(no output)", *_left_behind(ran), *await session.take_notes()])
        if ran.exit_code is None:
            raise self._killed(_timed_out(timeout_seconds), f" Output so far:\n{text}")
        if ran.exit_code and ran.guard_stop:
            raise ToolError(f"The sandbox's guard stopped it. Output so far:\n{text}")
        if ran.exit_code:
            raise ToolError(f"{_exit(ran.exit_code)}\n{text}")
        return f"{_exit(0)}\n{text}"

    async def output(self, id: str, wait_seconds: float = 0, stop: bool = False) -> str:
        session = self._session_with(id)
        with _reporting(session):
            job = session.job(id)
            await job.wait(wait_seconds)
            if stop:
                await job.stop("as you asked")
            if not session.is_usable:
                raise no_such_job(id, [])
            ended, status = job.ended.is_set(), _status(job)
            printed = await session.job(id).read()
            job.end_was_read = ended
        # The output comes last: a secret of which only the beginning has been printed is then hidden like any cut one.
        text = "\n".join([status, *await session.take_notes(), printed or "(no new output)"])
        if ended and job.exit_code and not job.stopped:
            raise ToolError(text)
        return text

    async def input(self, id: str, text: str) -> str:
        session = self._session_with(id)
        with _reporting(session) as report:
            job = session.job(id)
            if job.ended.is_set():
                raise ToolError(f"Not typed. {_status(job)}")
            data = text.encode(errors="replace")
            report["typed_bytes"] = typed = await job.terminal.type(data)
        if typed < len(data):
            raise ToolError(f"The job took only the first {typed:,} of {len(data):,} bytes, and reads no more.")
        no_enter = "" if text.endswith(("\n", "\r", "\x03", "\x04")) else ", with no Enter at the end"
        return f'Typed{no_enter}. Read the answer with shell__output(id="{job.id}", wait_seconds=1).'

    def _session_with(self, job_id: str) -> Session:
        if session := self.sessions.find(_caller()):
            return session
        call_meta.get().result[protocol.SANDBOX_KEY] = {"id": "", "replaced": _caller().continues is not None}
        raise no_such_job(job_id, [])

    def _killed(self, what_happened: str, output: str) -> ToolError:
        """In a sandbox with no network, all that the command did is there to be seen. Otherwise nobody knows."""
        if self._confinement.is_offline_sandbox:
            return ToolError(what_happened + output)
        return OutcomeUnknown(f"{what_happened} It may have taken effect: check before retrying.{output}")


def _caller() -> Caller:
    match call_meta.get().request.get(protocol.SANDBOX_KEY):
        case None:
            return Caller()
        case {"task": str(task_id), "continues": str() | None as continues}:
            return Caller(task_id, continues)
    raise ToolError(f'Not run: {protocol.SANDBOX_KEY} in _meta must have "task" and "continues".')


@contextmanager
def _reporting(session: Session) -> Iterator[dict[str, object]]:
    """Put the state of the sandbox in the result, whether or not the call succeeds. The block may add to it."""
    report: dict[str, object] = {"replaced": _caller().continues not in (None, session.id)}
    try:
        yield report
    finally:
        call_meta.get().result[protocol.SANDBOX_KEY] = report | session.facts()


async def _start_job(session: Session, command: str) -> str:
    with _reporting(session) as report:
        job = await session.start_job(command)
        report["started"] = job.id
    started = f'Started in the background. Read, wait for or stop it with shell__output(id="{job.id}").'
    return "\n".join([started, *await session.take_notes()])


def _standing(job: Job) -> dict[str, object]:
    if not job.ended.is_set():
        return {"id": job.id, "state": "running", "exit_code": None}
    if job.stopped or job.exit_code is None:
        return {"id": job.id, "state": "stopped", "exit_code": None}
    return {"id": job.id, "state": "exited", "exit_code": job.exit_code}


def _status(job: Job) -> str:
    if job.ended.is_set() and (job.stopped or job.exit_code is None):
        return f"The job was stopped {job.stopped or 'with the sandbox'}."
    if job.ended.is_set() and job.exit_code is not None:
        return f"The job has ended. {_exit(job.exit_code)}"
    if job.exit_code is not None and job.survivors:
        return f"{_exit(job.exit_code)}, but after {job.seconds:.0f} s the job still runs {_names(job.survivors)}."
    return f"The job is still running, after {job.seconds:.0f} s."


def _exit(code: int) -> str:
    code = code if code >= 0 else 128 - code  # As a shell reports a signal.
    return f"Exit code {code}" + (" (killed, perhaps for lack of memory)" if code == 128 + signal.SIGKILL else "")


def _timed_out(seconds: float) -> str:
    return (
        f"Timed out after {seconds:g} s and was killed; timeout_seconds can be up to {MAX_TIMEOUT_SECONDS}, "
        "and with background=true there is no limit."
    )


def _left_behind(ran: Ran) -> list[str]:
    if not ran.left_behind:
        return []
    return [
        f"[Stopped, because the command had ended: {_names(ran.left_behind)}. "
        "To keep something running, start it with background=true instead of &.]"
    ]


def _names(processes: list[str]) -> str:
    names = [name if name.isprintable() else ascii(name) for name in dict.fromkeys(processes)]
    return ", ".join(names[:MAX_NAMED_PROCESSES]) + (" and more" if len(names) > MAX_NAMED_PROCESSES else "")
