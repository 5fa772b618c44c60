"""Items a second beside dlt and curl, and how time and memory grow with the work."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness import (
    POLLER,
    REPOSITORY,
    TO_FILE,
    Run,
    Site,
    check_events,
    items,
    print_table,
    site,
    timed,
)

ITEMS = 200_000
PEERS = REPOSITORY / "target/peers"
JQ = 'split = ".items[]"\nkey = ".id"\nwatermark = ".updated"\nnext_url = ".next"\n'


def median(measure: Callable[[], Run], times: int = 3) -> Run:
    runs = [measure() for _ in range(times)]
    return Run(
        statistics.median(run.seconds for run in runs), max(run.peak_megabytes for run in runs), ""
    )


def poll(web: Site, url: str, logic: str, count: int) -> Run:
    folder = web.fresh(f'[sources.s]\nurl = "{url}"\nquery.since = "{{{{ watermark }}}}"\n{logic}')
    timed([POLLER, "check"], folder)  # fills the compile cache
    run = timed([POLLER, "run", "--once"], folder)
    check_events(folder / "out.ndjson", count)
    return run


def dlt(web: Site, url: str) -> Run:
    folder = web.fresh("")
    run = timed([PEERS / "bin/python", Path(__file__).with_name("peer_dlt.py"), url], folder)
    lines = (
        line
        for path in folder.glob("out/*/items/*.jsonl")
        for line in path.read_text().splitlines()
    )
    assert sorted(json.loads(line)["id"] for line in lines) == sorted(
        item["id"] for item in items(ITEMS)
    )
    return Run(float(run.output.split()[-1]), run.peak_megabytes, "")


def curl(web: Site) -> Run:
    folder = web.fresh("")
    run = timed(
        [
            "curl",
            "--silent",
            "--fail",
            f"{web.url}/main/[0-{ITEMS // 1000 - 1}].json",
            "--output",
            "#1",
        ],
        folder,
    )
    assert (
        sum(len(json.loads(path.read_text())["items"]) for path in folder.glob("[0-9]*")) == ITEMS
    )
    return run


def main() -> None:
    if not PEERS.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
    subprocess.run([PEERS / "bin/pip", "install", "--quiet", "dlt==1.31.*"], check=True)
    with site() as web:
        url = web.publish("main", ITEMS, 1000)
        timed([POLLER, "new", "rust", "--lang", "rust"], web.folder)
        timed([POLLER, "build", "rust"], web.folder)
        rust = f'module = "m"\n{TO_FILE}[modules.m]\npath = "{web.folder}/rust/module.wasm"\n'
        runs = {
            "dlt 1.31": median(lambda: dlt(web, url)),
            "poller, jq hooks": median(lambda: poll(web, url, JQ + TO_FILE, ITEMS)),
            "poller, Rust module": median(lambda: poll(web, url, rust, ITEMS)),
            "curl, only fetching": median(lambda: curl(web)),
        }
        print_table(
            ["Tool", "Items a second", "× dlt", "Peak memory"],
            [
                [
                    name,
                    f"{round(ITEMS / run.seconds, -3):,.0f}",
                    f"{runs['dlt 1.31'].seconds / run.seconds:.1f}",
                    f"{run.peak_megabytes:.0f} MB",
                ]
                for name, run in runs.items()
            ],
        )

        base = runs["poller, Rust module"]
        more = poll(web, web.publish("more", 10 * ITEMS, 1000), rust, 10 * ITEMS)
        larger = poll(web, web.publish("larger", ITEMS, 10_000), rust, ITEMS)
        per_key = (more.peak_megabytes - base.peak_megabytes) * 1e6 / (9 * ITEMS)
        print_table(
            ["Ten times the", "Time", "Peak memory"],
            [
                [
                    "items",
                    f"× {more.seconds / base.seconds:.1f}",
                    f"{more.peak_megabytes:.0f} MB: {per_key:.0f} bytes more a key",
                ],
                [
                    "page size",
                    f"× {larger.seconds / base.seconds:.1f}",
                    f"{larger.peak_megabytes:.0f} MB",
                ],
            ],
        )
