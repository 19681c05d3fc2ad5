import asyncio
import io
import os
import signal
import subprocess
import sys
import tracemalloc
from functools import partial

import anyio
import pytest

from treadle_servers import worker
from treadle_servers.processes import Finished, Pipe, capture, minimal_env, spawn


async def run(script, seconds=60, **options):
    return await capture(["sh", "-c", script], env=minimal_env(), cwd="/", timeout_seconds=seconds, **options)


async def test_input_output_errors_and_exit_code_come_back():
    finished = await run("cat; echo oops > /dev/stderr; exit 3", stdin=b"x" * 300_000, merge_stderr=False)
    assert finished == Finished(3, "x" * 300_000, "oops\n", False)


async def test_a_command_need_not_read_its_input():
    assert await run("echo hi", stdin=b"x" * 1_000_000) == Finished(0, "hi\n")


async def test_a_missing_program_raises():
    with pytest.raises(FileNotFoundError):
        await capture(["no-such-program"], env=minimal_env(), cwd="/", timeout_seconds=5)


async def test_children_get_the_baseline_and_no_keys(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "dummy")
    monkeypatch.setenv("LC_TIME", "C")
    output = (await run("env")).output
    assert "LC_TIME=C" in output
    assert "dummy" not in output


async def test_a_background_child_does_not_hold_the_call_or_outlive_it(sleeper):
    assert await run(f"{sleeper.command} & echo ok") == Finished(0, "ok\n")
    assert not sleeper.alive()


async def test_a_child_that_left_the_group_does_not_hold_the_call(sleeper, tmp_path):
    left = tmp_path / "left"
    script = f"setsid sh -c 'echo $$ > {left}; exec {sleeper.command}' & until [ -s {left} ]; do :; done; echo ok"
    try:
        assert await run(script) == Finished(0, "ok\n")
    finally:
        os.kill(int(left.read_text()), signal.SIGKILL)


async def test_a_timeout_kills_the_pipeline_and_keeps_the_output(sleeper):
    finished = await run(f"echo so far; {sleeper.command} | cat", seconds=2)
    assert finished == Finished(None, "so far\n", timed_out=True)
    assert not sleeper.alive()


async def test_200_mb_on_one_line_is_held_as_a_head_and_a_tail():
    tracemalloc.start()
    finished = await run("printf start; head -c 200000000 /dev/zero; printf end", max_bytes=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finished.output.startswith("start") and finished.output.endswith("end")
    assert "199,999,008 bytes dropped" in finished.output
    assert peak < 10_000_000


async def test_endless_output_still_times_out():
    assert (await run("yes", seconds=0.3)).timed_out


async def test_cancelling_ends_a_group_that_ignores_sigterm(sleeper, until):
    with anyio.CancelScope() as scope:
        argv = ["sh", "-c", f"trap '' TERM; {sleeper.command} & wait"]
        async with spawn(argv, env=minimal_env(), grace_seconds=0.1):
            await until(sleeper.alive)
            scope.cancel()
            await anyio.sleep_forever()
    assert not sleeper.alive()


async def test_no_descendant_outlives_kill_9_of_the_parent(sleeper, until):
    program = f"""if True:
        import anyio
        from treadle_servers.processes import *
        async def main():
            async with spawn(["sh", "-c", "read go; trap '' TERM; {sleeper.command} & wait"], env=minimal_env()) as p:
                await p.stdin.send(b"go\\n")
                await anyio.sleep(100)
        anyio.run(main)
    """
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        await until(sleeper.alive)
        parent.kill()
    await until(lambda: not sleeper.alive())


@pytest.mark.parametrize("use_uvloop", [False, True])
async def test_it_works_on_either_loop_outside_the_main_thread(use_uvloop):
    other_loop = partial(anyio.run, run, "echo a > /dev/stdout", backend_options={"use_uvloop": use_uvloop})
    assert await anyio.to_thread.run_sync(other_loop) == Finished(0, "a\n")


async def test_a_pipe_keeps_what_comes_while_nobody_reads_and_tells_its_reader_when_it_is_closed():
    async with spawn(["cat"], env=minimal_env(), cwd="/") as process:
        with anyio.move_on_after(0.05):
            await process.stdout.receive()
        await process.stdin.send(b"late")
        await anyio.sleep(0.1)
        assert await process.stdout.receive() == b"late"

        asyncio.get_running_loop().call_soon(process.stdout.close)
        with pytest.raises(anyio.ClosedResourceError):
            await process.stdout.receive()


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_the_end_of_streaming_closes_no_file_that_another_thread_has_just_opened(use_uvloop, monkeypatch):
    opened = []

    class Interrupted(io.FileIO):
        def close(self):
            if not self.closed:
                opened.append(os.open(os.devnull, os.O_RDONLY))  # It gets the lowest free number.
            super().close()

    async def stream():
        source, sink = os.pipe()
        with io.FileIO(source) as file, io.FileIO(sink, "w"):
            async with Pipe(file).streaming(100):
                pass
            await anyio.sleep(0.01)

    monkeypatch.setattr(os, "fdopen", lambda descriptor, *_, **__: Interrupted(descriptor))
    anyio.run(stream, backend_options={"use_uvloop": use_uvloop})

    (bystander,) = opened
    os.close(bystander)  # Raises if it has been closed already.


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_streaming_holds_up_a_writer_while_nobody_reads_and_loses_nothing(use_uvloop):
    async def stream():
        argv = ["head", "-c", "3000000", "/dev/zero"]
        async with spawn(argv, env=minimal_env(), cwd="/") as process, process.stdout.streaming(1000) as output:
            await anyio.sleep(0.2)
            return process.returncode, len(await output.read())

    assert anyio.run(stream, backend_options={"use_uvloop": use_uvloop}) == (None, 3_000_000)


async def test_a_reader_is_cancelled_although_its_pipe_never_runs_dry():
    async with spawn(["yes"], env=minimal_env(), cwd="/", grace_seconds=0) as process:
        with anyio.CancelScope() as scope:
            for reads in range(1000):
                await process.stdout.receive(1)
                if reads == 10:
                    scope.cancel()
    assert scope.cancelled_caught and reads == 11


async def test_a_cancelled_task_writes_nothing_to_a_pipe():
    async with spawn(["cat"], env=minimal_env(), cwd="/") as process:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await process.stdin.send(b"cancelled")
        await process.stdin.send(b"wanted")
        assert await process.stdout.receive() == b"wanted"


@pytest.mark.parametrize("use_uvloop", [False, True])
def test_a_worker_serves_one_event_loop_after_another(use_uvloop):
    async def job():
        with anyio.fail_after(20):
            return await worker.run(worker.Limits(cpu_seconds=5, megabytes=256), abs, -1)

    run = partial(anyio.run, job, backend_options={"use_uvloop": use_uvloop})
    assert (run(), run()) == (1, 1)
