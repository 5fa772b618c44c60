"""The pace of a chain that sends one request for each item of its parent."""

import json

from harness import POLLER, TO_FILE, Run, Site, items, medians, print_table, site, timed

COUNT = 20_000
# nginx answers with the id from the path, so that each run's event can be checked.
DETAILS = """location ~ ^/details/(.+)$ { return 200 '{"id":"$1","lines":[1,2,3]}'; }"""


def run_chain(web: Site, first_page: str) -> Run:
    folder = web.fresh(f"""
        [sources.orders]
        url = "{first_page}"
        split = ".items[]"
        key = ".id"
        next_url = ".next"
        [sources.details]
        for_each = "orders"
        url = "{web.url}/details/{{{{ item.id }}}}"
        split = "."
        key = ".id"
        {TO_FILE}
    """)
    run = timed([POLLER, "run", "--once"], folder)
    with (folder / "out.ndjson").open() as lines:
        ids = [json.loads(line)["data"]["id"] for line in lines]
    assert sorted(ids) == sorted(item["id"] for item in items(COUNT))
    return run


def main() -> None:
    with site(DETAILS) as web:
        first_page = web.publish("orders", items(COUNT), 1000)
        run = medians({"chain": lambda: run_chain(web, first_page)}, rounds=3)["chain"]
        pace = f"{round(COUNT / run.seconds, -2):,.0f}"
        print_table(["Runs a second", "Peak memory"], [[pace, f"{run.peak_megabytes:.0f} MB"]])
