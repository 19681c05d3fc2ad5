"""A host inside a command's own process, with its warnings on stderr and a safe Ctrl-Z."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle.cli.display.terminal import line, say
from treadle.client.host_thread import HostThread, host_thread
from treadle.client.in_process import InProcess
from treadle.client.route_client import RouteClient
from treadle.host import Role
from treadle.places import Places
from treadle.service.tasks import Origin
from treadle.store.engine.write_lock import between_turns


@contextmanager
def hosting(places: Places, role: Role, origin: Origin | None = None) -> Iterator[LocalHost]:
    """`origin` applies to the tasks that its client submits. Leaving the block cuts whatever the host still runs."""
    with _logging() as records, _polite_suspension(), host_thread(places, role) as thread:
        records.redact = thread.host.config.redact
        yield LocalHost(thread, RouteClient(InProcess(thread, origin)), records)


class LocalHost:
    """`client` does all that a daemon's would. For the rest there is `host`, whose coroutines are run by `call`."""

    def __init__(self, thread: HostThread, client: RouteClient, records: Records) -> None:
        self.host, self.call, self.client, self.records = thread.host, thread.call, client, records

    def notify(self) -> None:
        """Send the notices that are due, since there may be no daemon to do it."""
        from treadle.notify.notifier import deliver_pending

        self.call(deliver_pending, self.host.config, self.host.places, self.host.store)


class Records(logging.Handler):
    """The host's warnings, as plain lines with no secret in them."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.redact: Callable[[str], str] = str
        self.write: Callable[[str], None] = say

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        try:
            self.write(f"{record.levelname.lower()}: {line(self.redact(record.getMessage() + cause), 1000)}")
        except OSError:
            return  # A closed stderr must not fail the task that logged.


@contextmanager
def _polite_suspension() -> Iterator[None]:
    """Ctrl-Z waits for the write in hand, since a stopped process would keep the write lock from all others."""
    is_suspending = False

    def suspend(*_: object) -> None:
        nonlocal is_suspending
        if is_suspending:  # A second Ctrl-Z would wait for the lock that the first holds.
            return
        is_suspending = True
        try:
            with between_turns:
                signal.signal(signal.SIGTSTP, signal.SIG_DFL)
                try:
                    signal.raise_signal(signal.SIGTSTP)  # It returns when the process is continued.
                finally:
                    signal.signal(signal.SIGTSTP, suspend)
        finally:  # Ctrl-C may come at any point.
            is_suspending = False

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)


@contextmanager
def _logging() -> Iterator[Records]:
    records = Records()
    logging.getLogger().addHandler(records)
    try:
        yield records
    finally:
        logging.getLogger().removeHandler(records)
