"""A seeded simulation of a daemon on a bad day, which looks for the story that nobody thought of.

The core, the store, the runner, the dispatcher, the task operations and the config are Treadle's own. Time, the
provider, the tools, the operator's commands and the operator are made up here, and keep their own records. There are
no threads, sockets or subprocesses, so a seed replays exactly.

    driver      one seed from start to verdict; read this first
    product     every place where the simulation touches Treadle
    clock       virtual time, and an event loop that runs on it
    daemon      starting, stopping and killing Treadle, and a disk that fails
    rules       the operator's config, as values and as files
    provider    a model that does random work, and bills for it
    tools       tools with effects, and the operator's hooks, verifier and finish command
    operator    a person who submits, approves, steers, edits the config and upsets the machine
    sender      whoever sends a thread its events
    records     what all of those saw
    invariants  the promises, checked against those records
    lasting     the same for events, questions, timers and notes

To add a feature: make an actor use it and write a record, check that record in `invariants`, and name the new
situations in tests/promises/test_simulation.py, which fails if the default seeds do not reach them.
"""
