"""The HTTP sink: its pace, and its memory while it drains a large backlog."""

import time

from harness import POLLER, Site, free_port, items, print_table, site, timed


def config(first_page: str, sink_url: str) -> str:
    return f"""
        [sources.s]
        url = "{first_page}"
        split = ".items[]"
        key = ".id"
        next_url = ".next"
        sink = "out"
        [sinks.out]
        kind = "http"
        url = "{sink_url}"
    """


def check_received(web: Site, count: int) -> None:
    """nginx logs each event's id."""
    time.sleep(0.5)
    log = web.folder / "sink.log"
    ids = log.read_text().split()
    assert len(ids) == len(set(ids)) == count, (len(ids), count)
    log.write_text("")


def measure(web: Site, backlog: int, nothing: str) -> list[str]:
    pages = web.publish(f"backlog{backlog}", items(backlog), 1000)
    folder = web.fresh(config(pages, f"http://127.0.0.1:{free_port()}"))
    timed([POLLER, "run", "--once", "--drain", "0s"], folder, status=1)
    # The one item is the backlog's first, so it is skipped.
    (folder / "poller.toml").write_text(config(nothing, f"{web.url}/sink"))
    run = timed([POLLER, "run", "--once"], folder)
    check_received(web, backlog)
    return [
        f"{backlog:,}",
        f"{run.seconds:.1f} s",
        f"{round(backlog / run.seconds, -2):,.0f}",
        f"{run.peak_megabytes:.0f} MB",
    ]


def main() -> None:
    with site() as web:
        nothing = web.publish("one", items(1), 1)
        print_table(
            ["Backlog", "Time to drain", "Events a second", "Peak memory"],
            [measure(web, backlog, nothing) for backlog in (100_000, 1_000_000)],
        )
