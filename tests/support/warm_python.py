"""`python -m MODULE` without the second that it takes to import the MCP SDK.

    python warm_python.py serve SOCKET         imports the libraries once, and forks for each run
    python -S warm_python.py SOCKET MODULE     stands in for that run: same streams, environment, signals and exit code

Treadle's own modules are imported afresh by each run. A run is no child of its stand-in, but dies with it.
"""

import _signal as signal  # The public modules import `enum`, which would double a stand-in's cost.
import _socket
import marshal
import os
import sys

LIBRARIES = ("anyio._backends._asyncio", "jsonschema", "mcp.server.lowlevel", "mcp.server.stdio", "uvicorn", "regex")
MAX_REQUEST_BYTES = 200_000


def stand_in(path, module, *arguments):
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    connection.connect(path)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in (0, 1, 2))
    request = marshal.dumps((module, arguments, dict(os.environ), os.getcwd()))  # noqa: PTH109 - pathlib is slow to import
    connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    for number in (0, 1, 2):
        os.close(number)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: connection.send(bytes([received])))
    code = int(connection.recv(16) or 1)
    if code < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(code)


def serve(path):
    """Until its stdin closes."""
    import gc
    import importlib
    import select
    import socket

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen(100)
        print("listening", flush=True)
        for name in LIBRARIES:
            importlib.import_module(name)
        gc.freeze()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    listener.close()
                    supervise(connection, *socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)[:2])
                    return  # in the run, whose module has ended


def supervise(connection, request, streams):
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        connection.close()
        return run(*marshal.loads(request), streams)
    try:
        for stream in streams:
            os.close(stream)
        from treadle_servers._linux import pidfd_open  # Here, so that a stand-in does not pay for ctypes.

        ended = pidfd_open(pid)
        while ended not in select.select([connection, ended], [], [])[0]:
            if received := connection.recv(1):
                os.kill(pid, received[0])
            else:
                os.kill(pid, signal.SIGKILL)
                break
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(module, arguments, environment, folder, streams):
    import runpy

    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        stand_in(*sys.argv[1:])
