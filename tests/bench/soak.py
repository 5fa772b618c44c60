"""Twenty minutes of steady load with failures: memory, descriptors and state must stay flat."""

import json
import os
import time
from collections import Counter

from harness import Site, daemon, print_table, site

MINUTES = float(os.environ.get("MINUTES", "20"))
SOURCES, ITEMS = 50, 10
NEW = ",".join(f'{{"id":"$request_id-{n}","updated":$msec}}' for n in range(ITEMS))
# One request in sixteen fails, and so does one delivery in sixteen.
LOCATIONS = f"""
location /s/ {{
    access_log polls.log poll buffer=1m flush=100ms;
    if ($request_id ~ ^0) {{ return 503; }}
    return 200 '{{"items":[{NEW}]}}';
}}
location /flaky {{
    access_log taken.log id buffer=1m flush=100ms if=$is_ok;
    if ($request_id ~ ^0) {{ return 444; }}
    return 200 '{{}}';
}}"""


def config(web: Site) -> str:
    sources = (
        f"""[sources.s{number}]
        url = "{web.url}/s/{number}"
        query.since = "{{{{ watermark }}}}"
        every = "1s"
        retry.delay = "50ms"
        remember = "20s"
        split = ".items[]"
        key = ".id | ascii_upcase"
        watermark = ".updated"
        sink = ["out", "hook"]
        """
        for number in range(SOURCES)
    )
    return f"""{"".join(sources)}
        [sources.details]
        for_each = "s0"
        url = "{web.url}/flaky/{{{{ key }}}}"
        retry.delay = "50ms"
        sink = "hook"
        [sinks.out]
        kind = "file"
        path = "out.ndjson"
        [sinks.hook]
        kind = "http"
        url = "{web.url}/flaky"
        retry.delay = "50ms"
        """


def main() -> None:
    with site(LOCATIONS) as web:
        folder, samples = web.fresh(config(web)), []
        with daemon(folder) as poller:
            for _ in range(120):
                time.sleep(MINUTES / 2)
                state = sum(path.stat().st_size for path in folder.glob("poller.db*")) / 1e6
                samples.append((poller.megabytes("VmRSS"), poller.descriptors(), state))
        time.sleep(0.3)
        log = (web.folder / "polls.log").read_text().splitlines()
        answered = sum(line.endswith(" 200") for line in log) * ITEMS
        with (folder / "out.ndjson").open() as lines:
            keys = Counter(json.loads(line)["subject"] for line in lines)
        # The chain's responses go to the HTTP sink too. Its own requests have no id.
        taken = set((web.folder / "taken.log").read_text().split()) - {"-"}
        runs = sum(line.startswith("/s/0 ") and line.endswith(" 200") for line in log) * ITEMS
        assert 0 <= answered + runs - len(taken) <= 2 * SOURCES * ITEMS, (
            answered,
            runs,
            len(taken),
        )
        # The stop cuts each source's last poll short at worst.
        assert answered - SOURCES * ITEMS <= len(keys) == keys.total() <= answered

    quarters = [
        [max(column) for column in zip(*samples[start : start + 30], strict=True)]
        for start in range(0, 120, 30)
    ]
    print(f"{len(keys):,} events")
    print_table(
        ["Greatest in minutes", "Memory", "Descriptors", "State"],
        [
            [f"{at * MINUTES / 4:g} to {(at + 1) * MINUTES / 4:g}", f"{a:.0f} MB", b, f"{c:.0f} MB"]
            for at, (a, b, c) in enumerate(quarters)
        ],
    )
    assert all(last <= 1.2 * second for second, last in zip(quarters[1], quarters[3], strict=True))
