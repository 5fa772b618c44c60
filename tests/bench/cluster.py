"""Shared state: the pace of the postgres and nats sinks, failover, and the database's load."""

import itertools
import signal
import time
from contextlib import ExitStack

from harness import POLLER, Site, daemon, items, print_table, site, timed
from servers import Nats, Postgres, nats, postgres
from sources import LOCATION, source_tables, take_polls
from speed import ITEMS, JQ

LEASE = 15


def pace(web: Site, url: str, state: str, sink: str) -> str:
    folder = web.fresh(f'{state}[sources.s]\nurl = "{url}"\n{JQ}sink = "out"\n[sinks.out]\n{sink}')
    return f"{round(ITEMS / timed([POLLER, 'run', '--once'], folder).seconds, -3):,.0f}"


def shared(database: Postgres, schema: str) -> str:
    return f'state = {{ url = "{database.url}", schema = "{schema}", lease = "{LEASE}s" }}\n'


def table_sink(database: Postgres, table: str) -> str:
    return f'kind = "postgres"\nurl = "{database.url}"\ntable = "{table}"\n'


def sinks(web: Site, database: Postgres, bus: Nats) -> None:
    url, rows = web.publish("main", items(ITEMS), 1000), []
    for store, name in [("SQLite", "alone"), ("PostgreSQL", "shared")]:
        states = [shared(database, f"pace{n}") if name == "shared" else "" for n in range(2)]
        to_table = pace(web, url, states[0], table_sink(database, name))
        assert (
            database.query(f"SELECT count(DISTINCT subject), count(*) FROM {name}")
            == f"{ITEMS}|{ITEMS}"
        )
        bus.ask(f"STREAM.CREATE.{name}", {"name": name, "subjects": [name], "storage": "file"})
        to_stream = pace(
            web,
            url,
            states[1],
            f'kind = "nats"\nurl = "nats://127.0.0.1:{bus.port}"\nsubject = "{name}"\n',
        )
        assert bus.ask(f"STREAM.INFO.{name}", {})["state"]["messages"] == ITEMS
        rows.append([store, to_table, to_stream])
    print_table(["State in", "Items a second to `postgres`", "To `nats`"], rows)


def failover(web: Site, database: Postgres, how: signal.Signals) -> list[str]:
    """The longest time for which the API heard nothing of a source."""
    config = f"{source_tables(web, 30, '100ms')}[sinks.out]\n{table_sink(database, 'failover')}"
    folder = web.fresh(shared(database, how.name) + config)
    with ExitStack() as stack:
        nodes = [stack.enter_context(daemon(folder, f"log{n}")) for n in range(3)]
        time.sleep(3)
        take_polls(web)
        nodes[0].process.send_signal(how)
        time.sleep(2 if how == signal.SIGTERM else LEASE + 3)
        nodes[0].process.kill()
        ended = time.time()
    polls = take_polls(web)
    assert len(polls) == 30 and all(times[-1] > ended - 1 for times in polls.values())
    gaps = [b - a for times in polls.values() for a, b in itertools.pairwise(times)]
    return [how.name, f"{max(gaps):.1f} s"]


def load(web: Site, database: Postgres, every: int) -> list[str]:
    config = f"{source_tables(web, 10_000, f'{every}s')}[sinks.out]\n{table_sink(database, f'load{every}')}"
    folder, seconds = web.fresh(shared(database, f"load{every}") + config), 20
    ask = "SELECT pg_current_wal_lsn() - '0/0', sum(xact_commit) FROM pg_stat_database"

    def sample() -> list[float]:
        return [database.cpu_seconds(), *map(float, database.query(ask).split("|"))]

    with ExitStack() as stack:
        for number in range(3):
            stack.enter_context(daemon(folder, f"log{number}"))
        time.sleep(15)
        before, began = sample(), time.time()
        time.sleep(seconds)
        cpu, log, commits = [(b - a) / seconds for a, b in zip(before, sample(), strict=True)]
    polls = take_polls(web)
    assert int(database.query(f"SELECT count(DISTINCT source) FROM load{every}")) > 0.95 * len(
        polls
    )
    rate = sum(began <= at < began + seconds for times in polls.values() for at in times) / seconds
    return [f"{every} s", f"{rate:,.0f}", f"{commits:,.0f}", f"{cpu:.0%}", f"{log / 1e6:.1f} MB"]


def main() -> None:
    with site(LOCATION) as web, postgres() as database, nats(web.folder) as bus:
        sinks(web, database, bus)
        ways = [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP]
        print_table(
            ["A node gets", "Its sources pause for"], [failover(web, database, how) for how in ways]
        )
        print_table(
            [
                "Each polled every",
                "Polls a second",
                "Transactions a second",
                "Of a core",
                "Log a second",
            ],
            [load(web, database, every) for every in (60, 10)],
        )
