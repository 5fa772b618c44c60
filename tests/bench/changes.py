"""What change capture costs: `deletes` on a long listing, and the pace of a mirror."""

import itertools
import shutil
import time
from functools import partial

from harness import (
    ADMIN,
    POLLER,
    TO_FILE,
    Run,
    Site,
    daemon,
    items,
    medians,
    print_table,
    site,
    timed,
)
from isolation import EVERY, healthy
from servers import Postgres, postgres
from sources import LOCATION, take_polls

KEYS, DELETED = 1_000_000, 1000
MIRRORED = 200_000
HOOKS = 'split = ".items[]"\nkey = ".id"\nnext_url = ".next"\n'
DELETES = "deletes = true\n"


def source(url: str, lines: str) -> str:
    return f'[sources.s]\nurl = "{url}"\n{HOOKS}{lines}'


def list_twice(web: Site, url: str, lines: str, second_runs: list[Run]) -> Run:
    """Returns the first listing, and adds the second, in which nothing has changed."""
    folder = web.fresh(source(url, lines + TO_FILE))
    first = timed([POLLER, "run", "--once"], folder)
    second_runs.append(timed([POLLER, "run", "--once"], folder))
    assert f"{KEYS} new" in first.output and f"0 new, {KEYS} seen" in second_runs[-1].output
    return first


def listing_cost(web: Site, url: str) -> None:
    seconds: dict[str, list[Run]] = {"": [], DELETES: []}
    firsts = medians(
        {lines: partial(list_twice, web, url, lines, runs) for lines, runs in seconds.items()},
        rounds=3,
    )
    later = medians({lines: runs.pop for lines, runs in seconds.items()}, rounds=3)
    rows = []
    for name, runs in [("The first", firsts), ("A later one, with no change", later)]:
        without, deleting = runs[""], runs[DELETES]
        extra_bytes = (deleting.peak_megabytes - without.peak_megabytes) * 1e6 / KEYS
        rows.append(
            [
                name,
                f"{without.seconds:.1f} s",
                f"× {deleting.seconds / without.seconds:.2f}",
                f"{without.peak_megabytes:.0f} MB",
                f"{extra_bytes:+.0f}",
            ]
        )
    print_table(["Listing", "Without `deletes`", "With", "Peak memory", "Bytes a key more"], rows)


def find_deletions(web: Site, url: str) -> None:
    """Times two listings that lack some keys, beside a source that is polled all the while."""
    kept = (item for number, item in enumerate(items(KEYS)) if number % (KEYS // DELETED))
    shorter = web.publish("shorter", kept, 1000)
    to_file = TO_FILE.replace('"out"', '"file"').replace("sinks.out", "sinks.file")
    folder = web.fresh(source(url, DELETES + to_file))
    timed([POLLER, "run", "--once"], folder)
    (folder / "out.ndjson").unlink()
    config = source(shorter, f'every = "1s"\n{DELETES}{to_file}') + healthy(web)
    (folder / "poller.toml").write_text(ADMIN + config)
    with daemon(folder):
        began = time.time()
        while f"{DELETED} deleted" not in (folder / "log").read_text():
            time.sleep(0.05)
        seconds = time.time() - began
    assert (folder / "out.ndjson").read_text().count('"change":"deleted"') == DELETED
    polls = take_polls(web)["/s/0"]
    longest = max(later - earlier for earlier, later in itertools.pairwise(polls))
    print_table(
        [
            "Deletions found in",
            f"Polls of the other source, of {seconds / EVERY:.0f}",
            "Its longest gap",
        ],
        [[f"{seconds:.1f} s", len(polls), f"{longest:.2f} s"]],
    )


def mirror_pace(web: Site, database: Postgres) -> None:
    rows = list(items(MIRRORED))
    sink = f'sink = "out"\n[sinks.out]\nkind = "postgres"\nurl = "{database.url}"\ntable = "copy"\nmode = "mirror"\n'
    folder = web.fresh("")

    def pace(name: str, url: str, expected: str) -> list[str]:
        config = source(url, f'{DELETES}max_deletes = "100%"\n{sink}')
        (folder / "poller.toml").write_text(config)
        run = timed([POLLER, "run", "--once"], folder)
        assert database.query("SELECT count(*), max(data ->> 'status') FROM copy") == expected
        return [name, f"{round(MIRRORED / run.seconds, -3):,.0f}", f"{run.peak_megabytes:.0f} MB"]

    edited = web.publish("edited", (row | {"status": "void"} for row in rows), 1000)
    (web.folder / "www/none").write_text('{"items": [], "next": null}')
    print_table(
        ["Changes", "A second", "Peak memory"],
        [
            pace("`created`", web.publish("created", rows, 1000), f"{MIRRORED}|shipped"),
            pace("`updated`", edited, f"{MIRRORED}|void"),
            pace("`deleted`", f"{web.url}/none", "0|"),
        ],
    )


def main() -> None:
    with site(LOCATION) as web, postgres() as database:
        url = web.publish("all", items(KEYS), 1000)
        listing_cost(web, url)
        find_deletions(web, url)
        shutil.rmtree(web.folder / "www")
        mirror_pace(web, database)
