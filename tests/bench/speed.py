"""Items a second beside other tools, on each shape of work, and as the work grows."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import shapes
from chart import draw
from harness import (
    POLLER,
    REPOSITORY,
    TO_FILE,
    Run,
    Site,
    check_events,
    items,
    medians,
    print_table,
    site,
    timed,
)

ITEMS = 200_000
PEERS = {"dlt": "dlt==1.31.*", "airbyte": "airbyte-cdk==7.39.*"}
JQ = 'split = ".items[]"\nkey = ".id"\nwatermark = ".updated"\nnext_url = ".next"\n'


def poll(web: Site, url: str, logic: str, count: int) -> Run:
    folder = web.fresh(
        f'[sources.s]\nurl = "{url}"\nquery.since = "{{{{ watermark }}}}"\n'
        f'auth = {{ kind = "bearer", token = "{shapes.TOKEN}" }}\n{logic}'
    )
    timed([POLLER, "check"], folder)  # fills the compile cache
    run = timed([POLLER, "run", "--once"], folder)
    check_events(folder / "out.ndjson", count)
    return run


def run_peer(web: Site, name: str, script: str, arguments: list[str]) -> tuple[Run, list[Any]]:
    """Returns the run and its rows. Each peer is installed on first use, in its own environment."""
    home = REPOSITORY / "target/peers" / name
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", PEERS[name]], check=True)
    folder = web.fresh("")
    run = timed([home / "bin/python", Path(__file__).with_name(script), *arguments], folder)
    paths = [*folder.glob("out/*/items/*.jsonl"), *folder.glob("out.jsonl")]
    rows = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return Run(float(run.output.split()[-1]), run.peak_megabytes, ""), rows


def peer(web: Site, name: str, url: str) -> Run:
    run, rows = run_peer(web, name, f"peer_{name}.py", [url])
    if name == "airbyte":
        rows = [row["record"]["data"] for row in rows if row["type"] == "RECORD"]
    assert sorted(row["id"] for row in rows) == sorted(item["id"] for item in items(ITEMS))
    return run


def curl(web: Site) -> Run:
    folder = web.fresh("")
    run = timed(
        [
            "curl",
            "--silent",
            "--fail",
            f"{web.url}/main/cursor[0-{ITEMS // 1000 - 1}].json",
            "--output",
            "#1",
        ],
        folder,
    )
    assert (
        sum(len(json.loads(path.read_text())["items"]) for path in folder.glob("[0-9]*")) == ITEMS
    )
    return run


def compare(web: Site, url: str, rust: str) -> None:
    plain = shapes.Shape("", url, shapes.PLAIN, list(items(ITEMS)), shapes.FAUCET_PAGES)
    runs = medians(
        {
            "poller, Rust module": lambda: poll(web, url, rust, ITEMS),
            "poller, jq hooks": lambda: poll(web, url, JQ + TO_FILE, ITEMS),
            "faucet 1.17": lambda: shapes.run_faucet(web, plain),
            "dlt 1.31": lambda: peer(web, "dlt", url),
            "Airbyte CDK 7.39": lambda: peer(web, "airbyte", url),
            "curl, only fetching": lambda: curl(web),
        }
    )
    print_table(
        ["Tool", "Items a second", "× faucet", "Peak memory"],
        [
            [
                name,
                f"{round(ITEMS / run.seconds, -3):,.0f}",
                f"{runs['faucet 1.17'].seconds / run.seconds:.1f}",
                f"{run.peak_megabytes:.0f} MB",
            ]
            for name, run in runs.items()
        ],
    )
    bars = {name: ITEMS / run.seconds for name, run in runs.items() if "curl" not in name}
    draw(REPOSITORY / "docs/speed.svg", "Items a second, from an API to a file", bars)


def scale(web: Site, url: str, rust: str) -> None:
    longer = web.publish("more", items(10 * ITEMS), 1000)
    wider = web.publish("larger", items(ITEMS), 10_000)
    base, more, larger = medians(
        {
            "base": lambda: poll(web, url, rust, ITEMS),
            "more": lambda: poll(web, longer, rust, 10 * ITEMS),
            "larger": lambda: poll(web, wider, rust, ITEMS),
        },
        rounds=3,
    ).values()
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


def main() -> None:
    with site() as web:
        url = web.publish("main", items(ITEMS), 1000)
        timed([POLLER, "new", "rust", "--lang", "rust"], web.folder)
        timed([POLLER, "build", "rust"], web.folder)
        rust = f'module = "m"\n{TO_FILE}[modules.m]\npath = "{web.folder}/rust/module.wasm"\n'
        compare(web, url, rust)
        scale(web, url, rust)
    shapes.main()
