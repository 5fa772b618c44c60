"""PostgreSQL, NATS, Kafka and SeaweedFS on loopback, on their default, durable settings."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import REPOSITORY, free_port, wait_for_port

# Debian keeps them off the PATH.
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())


@dataclass
class Postgres:
    url: str
    pid: int

    def query(self, sql: str) -> str:
        command: list[str | Path] = [PROGRAMS / "psql", "-XAtq", self.url, "-c", sql]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    def cpu_seconds(self) -> float:
        """Of the server and all its processes, also those that have ended."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in [self.pid, *children]]
        return sum(int(tick) for stat in stats for tick in stat[13:17]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def postgres() -> Iterator[Postgres]:
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        port = free_port()
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command: list[str | Path] = [PROGRAMS / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, stdout=subprocess.DEVNULL, check=True)

        run("initdb", "--username=app", "--auth=trust", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "--log=log", "-o", f"-p {port} -k '' -c listen_addresses=127.0.0.1")
        try:
            pid = int((Path(folder) / "data/postmaster.pid").read_text().split()[0])
            yield Postgres(f"postgres://app@127.0.0.1:{port}/postgres", pid)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@dataclass
class Nats:
    port: int

    def ask(self, subject: str, request: dict[str, Any]) -> Any:
        """A call of JetStream's own API."""
        body = json.dumps(request)
        with socket.create_connection(("127.0.0.1", self.port)) as link:
            call = f"PUB $JS.API.{subject} answer {len(body)}\r\n{body}\r\n"
            link.sendall(f'CONNECT {{"verbose":false}}\r\nSUB answer 1\r\n{call}'.encode())
            lines = link.makefile()
            next(line for line in lines if line.startswith("MSG"))
            return json.loads(next(lines))


@contextmanager
def nats(folder: Path) -> Iterator[Nats]:
    port, program = free_port(), shutil.which("nats-server") or "/usr/sbin/nats-server"
    command = [program, "-js", "-a", "127.0.0.1", "-p", str(port), "-sd", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield Nats(port)
        finally:
            server.terminate()


@dataclass
class Broker:
    """A server that a script of tests/servers starts, and reads with a client of its own."""

    script: str
    folder: Path
    port: int

    def command(self, words: str) -> list[str]:
        script = REPOSITORY / "tests/servers" / self.script
        return [sys.executable, "-B", str(script), str(self.port), *words.split()]

    def ask(self, words: str) -> str:
        return subprocess.check_output(self.command(words), cwd=self.folder, text=True)


@contextmanager
def broker(script: str, parent: Path) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        server = Broker(script, Path(folder), free_port())
        command = server.command("serve")
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                wait_for_port(server.port)
                yield server
            finally:
                process.kill()
