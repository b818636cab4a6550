"""An ACP agent that writes its prompt back as protocol lines. With `crash` it prints it as it dies."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    if "method" not in request or "id" not in request:
        continue
    if request["method"] == "session/prompt":
        if "crash" in sys.argv:
            sys.exit(line)
        print(request["params"]["prompt"][-1]["text"])
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
