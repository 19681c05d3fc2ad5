import fcntl
import os
import threading

from treadle_servers import placeholders


async def test_a_command_does_not_wait_for_ever_for_a_lock_on_its_workspace(sh, work, monkeypatch):
    monkeypatch.setattr(placeholders, "LOCK_SECONDS", 0.1, raising=False)
    lock = os.open(work, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    (timer := threading.Timer(8, fcntl.flock, [lock, fcntl.LOCK_UN])).start()
    refused = await sh("echo ran")
    timer.cancel()
    os.close(lock)
    assert refused.exit_code is None and "kept a lock" in refused.output
    assert (await sh("echo ran")).output == "ran\n"
