"""Windows and numbered pages from a slow API, one at a time and 16 at once, beside other tools."""

import json
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import POLLER, TO_FILE, Run, Site, compact, items, medians, print_table, site, timed
from shapes import faucet
from speed import run_peer

PARTS, PART_SIZE, LATENCY, PARALLEL = 200, 50, 0.1, 16
ITEMS = list(items(PARTS * PART_SIZE))
IDS = [item["id"] for item in ITEMS]
TODAY = datetime.now(UTC).date()
PATHS = {
    "200 windows": [f"/days/{TODAY - timedelta(days)}" for days in reversed(range(PARTS))],
    "200 numbered pages": [f"/pages/{page}" for page in range(1, PARTS + 1)],
}
SOURCES = {
    "200 windows": f"""url = "/days/{{{{ window.start }}}}"
        window = "1d"
        initial_watermark = "{TODAY - timedelta(PARTS - 1)}"
        """,
    "200 numbered pages": """url = "/pages/{{ cursor | default(1) }}"
        next_cursor = "select(.page < .totalPages) | .page + 1"
        """,
}
BODIES = {
    path: compact(
        {"page": index + 1, "totalPages": PARTS, "items": ITEMS[index * PART_SIZE :][:PART_SIZE]}
    ).encode()
    for paths in PATHS.values()
    for index, path in enumerate(paths)
}


class SlowApi(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        body = BODIES.get(self.path, b'{"items":[]}')
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        """Says nothing when poller drops a request for a page past the end."""


def run_poller(web: Site, api: str, work: str, parallel: int) -> Run:
    folder = web.fresh(
        f'[sources.s]\nbase_url = "{api}"\n{SOURCES[work]}parallel = {parallel}\n'
        f'split = ".items[]"\nkey = ".id"\n{TO_FILE}'
    )
    run = timed([POLLER, "run", "--once"], folder)
    with (folder / "out.ndjson").open() as lines:
        assert [json.loads(line)["data"] for line in lines] == ITEMS
    return run


def run_faucet(web: Site, api: str, work: str) -> Run:
    """Its own windows and pages go one at a time, so it gets the list of all requests."""
    requests = [
        dict(zip(["kind", "part"], path.split("/")[1:], strict=True)) for path in PATHS[work]
    ]
    source = {
        "base_url": api,
        "path": "/{kind}/{part}",
        "records_path": "$.items[*]",
        "requests": requests,
        "request_concurrency": PARALLEL,
    }
    run, ids = faucet(web, source)
    assert sorted(ids) == sorted(IDS)
    return run


def run_dlt(web: Site, api: str, work: str) -> Run:
    urls = [api + path for path in PATHS[work]]
    run, rows = run_peer(web, "dlt", "peer_dlt_parallel.py", [str(PARALLEL), *urls])
    assert sorted(row["id"] for row in rows) == sorted(IDS)
    return run


def measure(web: Site, api: str, work: str) -> list[str]:
    tools: dict[str, Callable[[], Run]] = {
        "poller": partial(run_poller, web, api, work, PARALLEL),
        "faucet": partial(run_faucet, web, api, work),
        "dlt": partial(run_dlt, web, api, work),
    }
    alone = run_poller(web, api, work, 1).seconds
    runs = medians(tools).values()
    return [
        work,
        f"{alone:.1f} s",
        *(f"{run.seconds:.2f} s (× {alone / run.seconds:.1f})" for run in runs),
    ]


def main() -> None:
    with site() as web, Server(("127.0.0.1", 0), SlowApi) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        api = f"http://127.0.0.1:{server.server_port}"
        print_table(
            ["Work", "One at a time", "`parallel = 16`", "faucet, 16 at once", "dlt, 16 at once"],
            [measure(web, api, work) for work in PATHS],
        )
        server.shutdown()
