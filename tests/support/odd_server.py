"""An MCP server on stdio whose tool `reply` writes the line that it is given, with the call's id in place of "ID".

objects       answers every notification with an error that has no id
stateless=S   starts S seconds late, speaks only 2026-07-28, and does not know `initialize`
"""

import json
import sys
import time

options = dict(option.partition("=")[::2] for option in sys.argv[1:])
TOOL = {"name": "reply", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
RESULTS = {"tools/list": {"tools": [TOOL]}}
if "stateless" in options:
    time.sleep(float(options["stateless"]))
    RESULTS["server/discover"] = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    for result in RESULTS.values():
        result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
else:
    about = {"protocolVersion": "2025-03-26", "serverInfo": {"name": "odd", "version": "1"}}
    RESULTS["initialize"] = about | {"capabilities": {"tools": {}}}

for line in sys.stdin:
    message = json.loads(line)
    envelope = {"jsonrpc": "2.0", "id": message.get("id")}
    if message["method"] == "tools/call":
        print(message["params"]["arguments"]["line"].replace('"ID"', str(message["id"])), flush=True)
    elif message["method"] in RESULTS:
        print(json.dumps(envelope | {"result": RESULTS[message["method"]]}), flush=True)
    elif "id" in message or "objects" in options:
        print(json.dumps(envelope | {"error": {"code": -32601, "message": "Method not found"}}), flush=True)
