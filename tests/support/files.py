"""Submitting a task with attachments or options, and fetching its files, on a world's host."""

import base64

from treadle.service.requests import NewTask


def attached(files):
    """A request's `attachments`, from names and their bytes."""
    return [{"name": name, "data": base64.b64encode(data).decode()} for name, data in files.items()]


async def submit(world, files=None, prompt="Do the task.", **fields):
    return await world.host.tasks.submit(NewTask(prompt=prompt, attachments=attached(files or {}), **fields))


async def run(world, files=None, **fields):
    async with world.running():
        return await world.outcome(await submit(world, files, **fields))


async def contents(world, task, file):
    async with world.running("visitor") as host:
        download = await host.tasks.files.download(task["id"], file["id"])
        return b"".join([piece async for piece in download.pieces])
