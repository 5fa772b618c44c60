"""What a healthy source loses to bad neighbours: spinning hooks, and a very large state."""

import itertools
import json
import time

from harness import ADMIN, POLLER, Site, daemon, print_table, site, timed
from sources import LOCATION, source_tables, take_polls

SECONDS, EVERY = 25, 0.1
SPINNERS, KEYS, PAGE_SIZE = 300, 5_000_000, 100_000


def healthy(web: Site) -> str:
    sink = f'[sinks.out]\nkind = "http"\nurl = "{web.url}/sink"\n'
    return source_tables(web, 1, f"{EVERY * 1000:.0f}ms") + sink


def spinners(web: Site) -> str:
    return "".join(
        f'[sources.bad{number}]\nurl = "{web.url}/s/bad"\nevery = "1s"\nsplit = "last(repeat(.))"\n'
        for number in range(SPINNERS)
    )


def large_source(web: Site) -> str:
    (web.folder / "www").mkdir()
    for start in range(0, KEYS, PAGE_SIZE):
        end = start + PAGE_SIZE
        body = {"items": list(range(start, end)), "next": f"/{end}" if end < KEYS else None}
        (web.folder / "www" / str(start)).write_text(json.dumps(body))
    return f"""[sources.large]
        url = "{web.url}/0"
        every = "24h"
        split = ".items[]"
        key = "."
        next_url = ".next"
        sink = "file"
        [sinks.file]
        kind = "file"
        path = "large.ndjson"
        """


def measure(web: Site, name: str, neighbours: str, has_state: bool = False) -> list[str]:
    folder = web.fresh(neighbours)
    if has_state:
        timed([POLLER, "run", "--once"], folder)
        # The source is due again at once, so it loads its keys.
        neighbours = neighbours.replace('"24h"', '"1s"').replace('/0"', '/s/large"')
    (folder / "poller.toml").write_text(ADMIN + neighbours + healthy(web))
    timed([POLLER, "check"], folder)  # fills the compile cache
    sink_log = web.folder / "sink.log"
    sink_log.write_text("")
    with daemon(folder):
        began = time.time()
        time.sleep(SECONDS)
        delivered = len(sink_log.read_text().split())
    polls = [at for at in take_polls(web)["/s/0"] if at < began + SECONDS]
    longest = max(later - earlier for earlier, later in itertools.pairwise([began, *polls]))
    # The first poll also brings the nine items that every answer has.
    return [name, str(len(polls)), str(delivered - 9), f"{longest:.2f} s"]


def main() -> None:
    with site(LOCATION) as web:
        print_table(
            ["Beside", f"Polls, of {SECONDS / EVERY:.0f}", "Delivered", "Longest gap"],
            [
                measure(web, "nothing", ""),
                measure(web, f"{SPINNERS} sources whose hook never ends", spinners(web)),
                measure(web, f"a source that loads {KEYS:,} keys", large_source(web), True),
            ],
        )
