"""How a host with many tasks gets a sandbox for each. None of this is in a tool's arguments, so no model can set it.

A host that knows nothing of it gets one sandbox, which lasts as long as the server.
"""

SERVER_NAME = "treadle-shell"
# In a request's `_meta`: {"task": its id, "continues": the id of the sandbox that it last used, or null}. Any other
# sandbox of that task's is ended first.
# In a result's `_meta`: {"id": the sandbox's, or "" for none, "jobs": those whose end the caller has not yet read,
# "has_files": whether /tmp or home holds anything, "replaced": whether it is not the one that the request named}.
# A call that starts a job adds "started", its id, and one that types adds "typed_bytes". "guard_stops" tells, once, of
# each command or job that a guard has stopped, and why.
SANDBOX_KEY = "treadle/sandbox"

# Tools that are not listed. Each takes `tasks`, a list of ids, and answers when it is done.
KEEP = "treadle.keep"  # A sandbox ends by itself unless it is used or kept within LEASE_SECONDS.
JOBS = "treadle.jobs"  # Answers with a JSON array of {"id", "state", "exit_code"}, and counts as no reading of them.
STOP_JOBS = "treadle.stop_jobs"
CLOSE = "treadle.close"

LEASE_SECONDS = 60
