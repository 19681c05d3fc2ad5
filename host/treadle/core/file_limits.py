"""How much a task may be given, and may deliver. It imports nothing, so that a client can refuse before it sends."""

MAX_FILES_AT_ONCE = 20  # attached to one prompt, or to one event of a thread
MAX_BYTES_AT_ONCE = 25_000_000  # of those together
MAX_DELIVERED_BYTES = 50_000_000  # of one file
# For a task's whole life. Its attachments and its delivered files are counted apart.
MAX_FILES_A_TASK = 250
MAX_BYTES_A_TASK = 200_000_000
MAX_METADATA_BYTES = 16_000  # as compact JSON
