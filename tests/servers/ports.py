"""Free ports for a server that needs several, kept in a file so that a restart has the same."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path


def free_ports(*names):
    saved = Path("ports.json")
    if not saved.exists():
        with ExitStack() as stack:
            held = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names
            }
            saved.write_text(json.dumps({name: held[name].getsockname()[1] for name in names}))
    return json.loads(saved.read_text())
