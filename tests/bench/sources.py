"""Many sources: start-up, memory, how late their polls are, and what they cost when idle."""

import itertools
import json
import time
from collections import defaultdict

from harness import ADMIN, Site, daemon, print_table, site

SECONDS = 35
KNOWN = ",".join(f'{{"id":{n},"updated":{n},"status":"paid"}}' for n in range(9))
# Each answer has nine items that were there before, and a new one.
LOCATION = f"""location /s/ {{
    access_log polls.log poll buffer=1m flush=100ms;
    return 200 '{{"items":[{KNOWN},{{"id":"$request_id","updated":$msec}}]}}';
}}"""


def source_tables(web: Site, count: int, every: str) -> str:
    sources = (
        f"""[sources.s{number}]
        url = "{web.url}/s/{number}"
        query.since = "{{{{ watermark }}}}"
        every = "{every}"
        split = ".items[]"
        key = ".id"
        watermark = ".updated"
        sink = "out"
        """
        for number in range(count)
    )
    return "".join(sources)


def config(web: Site, count: int, every: str) -> str:
    return source_tables(web, count, every) + '[sinks.out]\nkind = "file"\npath = "out.ndjson"\n'


def take_polls(web: Site) -> dict[str, list[float]]:
    """When each source's requests reached nginx."""
    time.sleep(0.3)
    log, polls = web.folder / "polls.log", defaultdict(list)
    for path, arrived, _ in map(str.split, log.read_text().splitlines()):
        polls[path].append(float(arrived))
    log.write_text("")
    return polls


def measure(web: Site, count: int) -> list[str]:
    folder = web.fresh(config(web, count, "10s"))
    with daemon(folder) as poller:
        # As with the page open, and Prometheus looking every 15 seconds.
        began, page = time.monotonic(), []
        for second in range(SECONDS):
            if second % 2 == 0:
                page.append(poller.seconds_to_get("/api/overview"))
            if second % 15 == 14:
                poller.seconds_to_get("/metrics")
            time.sleep(max(0, began + second + 1 - time.monotonic()))
        peak, busy = poller.megabytes("VmHWM"), poller.cpu_seconds() / SECONDS
    polls = take_polls(web)
    assert len(polls) == count and all(len(times) >= SECONDS // 10 for times in polls.values())
    with (folder / "out.ndjson").open() as lines:
        events = [(event["source"], event["subject"]) for event in map(json.loads, lines)]
    # The stop cuts a few polls short.
    expected = 9 * count + sum(map(len, polls.values()))
    assert expected - 100 <= len(set(events)) == len(events) <= expected
    late = sorted(b - a - 10 for times in polls.values() for a, b in itertools.pairwise(times))

    (folder / "poller.toml").write_text(ADMIN + config(web, count, "24h"))
    with daemon(folder) as restarted:
        time.sleep(3)
        before = restarted.cpu_seconds()
        time.sleep(10)
        idle = (restarted.cpu_seconds() - before) / 10
    assert not take_polls(web)
    return [
        f"{count:,}",
        f"{max(poller.seconds_to_start, restarted.seconds_to_start):.2f} s",
        f"{peak:.0f} MB",
        f"{late[len(late) * 99 // 100] * 1000:.0f} ms",
        f"{busy:.0%}",
        f"{idle:.1%}",
        f"{max(page) * 1000:.0f} ms",
    ]


def main() -> None:
    with site(LOCATION) as web:
        print_table(
            [
                "Sources",
                "Ready in",
                "Peak memory",
                "99% start within",
                "Of a core",
                "When idle",
                "Web page",
            ],
            [measure(web, count) for count in (1000, 10_000)],
        )
