"""The task's sandbox, as its shell last reported it."""

from __future__ import annotations

from dataclasses import dataclass, field

from treadle.core.lifecycle.unknown_writes import UnknownWrite
from treadle.core.values import SandboxReport


@dataclass(slots=True)
class Job:
    command: str
    run_tool: str  # the name of the tool that started it
    if_lost: UnknownWrite | None  # what it is if nobody sees it end; None if it can change only files
    unfinished: str = ""  # typed into it, and not yet a whole command


@dataclass(slots=True)
class Sandbox:
    id: str | None = None
    server: str = ""
    has_files: bool = False  # in /tmp or home
    jobs: dict[str, Job] = field(default_factory=dict)  # all that were started in it, by id
    running: list[str] = field(default_factory=list)  # those whose end the model has not read
    stopped_untold: list[str] = field(default_factory=list)  # stopped for the checks, which the model does not know

    @property
    def holds_anything(self) -> bool:
        """Whether the model would miss it."""
        return bool(self.has_files or self.running or self.stopped_untold)

    def forget(self) -> None:
        self.id, self.has_files, self.jobs, self.running, self.stopped_untold = None, False, {}, [], []

    def note_report(self, report: SandboxReport, server: str) -> None:
        self.id, self.server, self.has_files = report.id or None, server, report.has_files
        self.running = [job_id for job_id in self.running if job_id in report.jobs]

    def start(self, job_id: str, job: Job) -> None:
        self.jobs[job_id] = job
        self.running.append(job_id)

    def stop_jobs(self) -> None:
        self.stopped_untold += self.running
        self.running = []

    def tell_of_stopped(self) -> list[str]:
        told, self.stopped_untold = self.stopped_untold, []
        return told
