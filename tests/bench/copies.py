"""100,000 copies of one source, each from a file of its own, and one more added among them."""

import itertools
import os
import time
from pathlib import Path

from harness import Daemon, Site, daemon, print_table, site
from sources import LOCATION, take_polls

COPIES = 100_000
EVERY = int(os.environ.get("EVERY", "300"))
"""Each copy's interval in seconds. The run lasts for two of them."""


def config(web: Site) -> str:
    return f"""[sources.orders]
        each = "accounts/*.toml"
        url = "{web.url}/s/${{each.name}}"
        query.since = "{{{{ watermark }}}}"
        auth = {{ kind = "bearer", token = "${{each.token}}" }}
        every = "{EVERY}s"
        split = ".items[]"
        key = ".id"
        watermark = ".updated"
        sink = "out"
        [sinks.out]
        kind = "file"
        path = "out.ndjson"
        """


def add_account(folder: Path, name: str) -> None:
    (folder / "accounts" / f"{name}.toml").write_text(f'token = "token-of-{name}"\n')


def look_on(poller: Daemon, seconds: float) -> float:
    """As with the page open and Prometheus scraping. Returns the page's slowest answer."""
    end, page = time.monotonic() + seconds, []
    for turn in itertools.count():
        if time.monotonic() > end:
            break
        page.append(poller.seconds_to_get("/api/overview"))
        if turn % 7 == 6:
            poller.seconds_to_get("/metrics")
        time.sleep(2)
    return max(page)


def main() -> None:
    with site(LOCATION) as web:
        folder = web.fresh(config(web))
        (folder / "accounts").mkdir()
        for number in range(COPIES):
            add_account(folder, f"a{number}")
        with daemon(folder, options=["--watch"]) as poller:
            page = look_on(poller, 1.5 * EVERY)
            before, added_at = poller.megabytes("VmHWM"), time.time()
            add_account(folder, "new")
            page = max(page, look_on(poller, 0.5 * EVERY + 10))
            peak, busy = poller.megabytes("VmHWM"), poller.cpu_seconds() / (2 * EVERY + 10)
            metrics = len(poller.get("/metrics"))
        polls = take_polls(web)
        with daemon(folder) as restarted:
            pass

    wait = polls.pop("/s/new")[0] - added_at
    assert len(polls) == COPIES and all(len(times) >= 2 for times in polls.values())
    delays = [(b, b - a - EVERY) for times in polls.values() for a, b in itertools.pairwise(times)]
    late = sorted(delay for _, delay in delays)
    near = [abs(delay) for at, delay in delays if added_at <= at <= added_at + wait + 1]
    print_table(
        ["100,000 copies", ""],
        [
            ["Ready in", f"{max(poller.seconds_to_start, restarted.seconds_to_start):.1f} s"],
            ["Peak memory", f"{before:.0f} MB"],
            ["99% of polls start within", f"{late[len(late) * 99 // 100] * 1000:.0f} ms"],
            ["Of a core", f"{busy:.0%}"],
            ["A new account is polled after", f"{wait:.1f} s"],
            ["The latest other poll meanwhile", f"{max(near) * 1000:.0f} ms"],
            ["Peak memory after that", f"{peak:.0f} MB"],
            ["`/metrics`", f"{metrics / 1000:.0f} kB"],
            ["Web page", f"{page * 1000:.0f} ms"],
        ],
    )
