"""What the benchmarks share: the items, nginx to serve them, and a timed process."""

import json
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
POLLER = Path(os.environ.get("POLLER", REPOSITORY / "target/release/poller"))
ENVIRONMENT = os.environ | {"NO_PROXY": "127.0.0.1"}
ADMIN = 'admin.listen = "127.0.0.1:0"\n'
TO_FILE = 'sink = "out"\n[sinks.out]\nkind = "file"\npath = "out.ndjson"\n'
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
    " -addext subjectAltName=IP:127.0.0.1 -keyout site.key -out site.crt"
)


def build() -> None:
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=REPOSITORY, check=True)


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def xml_element(item: dict[str, Any]) -> str:
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in item.items())
    return f"<order>{fields}</order>"


def items(count: int) -> Iterator[dict[str, Any]]:
    """About 250 bytes each, with random ids; the same on every call."""
    dice, start = random.Random(1), datetime(2025, 1, 1, tzinfo=UTC)
    for number in range(count):
        yield {
            "id": str(uuid.UUID(int=dice.getrandbits(128))),
            "updated": (start + timedelta(seconds=number)).strftime("%FT%TZ"),
            "status": dice.choice(["paid", "shipped", "returned"]),
            "total": dice.randrange(100_000),
            "customer": f"customer-{dice.randrange(10_000)}@shop.example",
            "note": dice.randbytes(44).hex(),
        }


@dataclass
class Site:
    """A scratch folder on the checkout's disk, whose `www` nginx serves. /sink answers 204."""

    folder: Path
    url: str
    tls_url: str
    """This origin serves `NAME.gz` for `NAME`, as a compressed response."""
    certificate: Path

    def publish(
        self,
        name: str,
        rows: Iterable[dict[str, Any]],
        page_size: int,
        write: Callable[[dict[str, Any]], str] = compact,
        origin: str | None = None,
    ) -> str:
        """Writes the pages, linked by `next`, and returns the URL of the first."""

        def file(page: int) -> str:
            return f"{name}/cursor{page}.json"

        (self.folder / "www" / name).mkdir(parents=True)
        origin, remaining = origin or self.url, iter(rows)
        page, current = 0, list(islice(remaining, page_size))
        while current:
            following = list(islice(remaining, page_size))
            body = {"items": current, "next": f"{origin}/{file(page + 1)}" if following else None}
            (self.folder / "www" / file(page)).write_text(write(body))
            page, current = page + 1, following
        return f"{origin}/{file(0)}"

    def fresh(self, config: str) -> Path:
        """An empty folder but for this config, which also gets the admin port."""
        folder = self.folder / "run"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "poller.toml").write_text(ADMIN + config)
        return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(port: int) -> None:
    for _ in range(3000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise TimeoutError(f"nothing listens on port {port}")


@contextmanager
def site(locations: str = "") -> Iterator[Site]:
    with tempfile.TemporaryDirectory(dir=REPOSITORY / "target") as name:
        folder, port = Path(name), free_port()
        with socket.create_server(("127.0.0.1", port)):  # The two ports must differ.
            tls_port = free_port()
        subprocess.run(MAKE_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; events {{ worker_connections 4000; }}
            http {{
                access_log off; sendfile on; etag off; keepalive_requests 10000000;
                default_type application/json; client_max_body_size 0;
                {" ".join(f"{kind}_temp_path tmp;" for kind in kinds)}
                map $status $is_ok {{ 200 1; default 0; }}
                log_format id $http_ce_id; log_format poll '$uri $msec $status';
                server {{
                    listen 127.0.0.1:{port}; root www;
                    location /sink {{ access_log sink.log id buffer=1m flush=100ms; return 204; }}
                    {locations}
                }}
                server {{
                    listen 127.0.0.1:{tls_port} ssl; root www; gzip_static always;
                    ssl_certificate site.crt; ssl_certificate_key site.key;
                }}
            }}""")
        nginx = shutil.which("nginx") or "/usr/sbin/nginx"
        with subprocess.Popen([nginx, "-p", name, "-c", "nginx.conf", "-e", "stderr"]) as server:
            try:
                wait_for_port(port)
                urls = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}"
                yield Site(folder, *urls, folder / "site.crt")
            finally:
                server.terminate()


@dataclass
class Run:
    seconds: float
    peak_megabytes: float
    output: str


def timed(command: Sequence[str | Path], folder: Path, status: int = 0) -> Run:
    """Runs a whole process. GNU time reads its peak, which a child of ours would inherit from us."""
    os.sync()  # or this run's syncs would wait for what the last one wrote
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        result = subprocess.run(
            ["/usr/bin/time", "--quiet", "--format=%M", "--output", peak.name, *command],
            cwd=folder,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - started
        assert result.returncode == status, result.stdout[-2000:]
        return Run(seconds, int(peak.read()) * 1024 / 1e6, result.stdout)


def medians(measures: dict[str, Callable[[], Run]], rounds: int = 5) -> dict[str, Run]:
    """In rounds of one run each, so that a busy moment of the machine is not one tool's alone."""
    results = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return {
        name: Run(
            statistics.median(run.seconds for run in runs),
            statistics.median(run.peak_megabytes for run in runs),
            "",
        )
        for name, runs in zip(measures, zip(*results, strict=True), strict=True)
    }


@dataclass
class Daemon:
    """A `poller run`, as /proc shows it."""

    process: subprocess.Popen[bytes]
    seconds_to_start: float
    admin: str

    def get(self, path: str) -> bytes:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.admin + path) as answer:
            return bytes(answer.read())

    def seconds_to_get(self, path: str) -> float:
        started = time.perf_counter()
        self.get(path)
        return time.perf_counter() - started

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))


@contextmanager
def daemon(folder: Path, log_name: str = "log", options: Sequence[str] = ()) -> Iterator[Daemon]:
    command: list[str | Path] = [POLLER, "run", *options]
    started, log = time.perf_counter(), folder / log_name
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stderr=output) as process,
    ):
        try:
            while b"polling " not in log.read_bytes():
                assert process.poll() is None, log.read_text()
                time.sleep(0.005)
            yield Daemon(
                process,
                time.perf_counter() - started,
                re.findall(r"is at (\S+)", log.read_text())[0],
            )
        finally:
            process.terminate()


def check_events(path: Path, count: int) -> None:
    """Every item, once, in order and unchanged."""
    with path.open() as lines:
        for line, item in zip(lines, items(count), strict=True):
            assert json.loads(line)["data"] == item, line


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
