"""Items a second and peak memory beside faucet, on the shapes of work that users bring."""

import csv
import gzip
import io
import json
import random
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness import (
    POLLER,
    REPOSITORY,
    TO_FILE,
    Run,
    Site,
    compact,
    items,
    medians,
    print_table,
    site,
    timed,
    xml_element,
)

Item = dict[str, Any]

COUNT = 200_000
FAUCET_VERSION = "1.17.0"
FAUCET = REPOSITORY / "target/peers/faucet/bin/faucet"
TOKEN = "a-token-that-no-body-holds"
PLAIN = {"split": ".items[]", "key": ".id", "watermark": ".updated", "next_url": ".next"}
FAUCET_PAGES = {
    "records_path": "$.items[*]",
    "pagination": {"type": "NextLinkInBody", "next_link_path": "$.next"},
}


@dataclass
class Shape:
    name: str
    url: str
    hooks: dict[str, Any]
    expected: Sequence[Item]
    """The data of the events, in their order."""
    faucet: dict[str, Any] | None = None
    """What faucet needs to do the same, if it can."""
    extra_config: str = ""
    is_second_poll: bool = False
    rows: int = COUNT
    texts: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.texts = [compact(item) for item in self.expected]


def nested_items(count: int) -> Iterator[Item]:
    """About 5 KB each when they are indented, with the nesting and escapes of an issue tracker."""
    rng = random.Random(2)

    def person() -> Item:
        login = f"user{rng.randrange(10_000)}"
        links = ["html", "avatar", "followers", "repos", "events"]
        return {
            "login": login,
            "id": rng.randrange(10**8),
            "is_admin": False,
            **{f"{link}_url": f"https://code.example/users/{login}/{link}" for link in links},
        }

    for item in items(count):
        words = (
            rng.choice(["the", "build", "fails", '"quoted"', "on\n", "arm"]) for _ in range(250)
        )
        labels = [{"id": rng.randrange(10**6), "name": "bug", "weight": 0.5} for _ in range(6)]
        people = {"user": person(), "assignees": [person() for _ in range(4)]}
        yield item | people | {"labels": labels, "milestone": None, "body": " ".join(words)}


def as_xml(page: dict[str, Any]) -> str:
    link = f"<next>{page['next']}</next>" if page["next"] else ""
    return f"<orders>{''.join(map(xml_element, page['items']))}{link}</orders>"


def as_csv(page: dict[str, Any]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, page["items"][0])
    writer.writeheader()
    writer.writerows(page["items"])
    return text.getvalue()


def publish_shapes(web: Site) -> list[Shape]:
    """Writes the pages of every shape, and builds the Rust starter."""
    flat, nested = list(items(COUNT)), list(nested_items(COUNT // 10))
    as_texts = [{name: str(value) for name, value in item.items()} for item in flat]
    main = web.publish("plain", flat, 1000)
    zipped = web.publish("zipped", flat, 1000, origin=web.tls_url)
    for page in (web.folder / "www/zipped").glob("*.json"):
        page.with_suffix(".json.gz").write_bytes(gzip.compress(page.read_bytes(), 6))
    timed([POLLER, "new", "rust", "--lang", "rust"], web.folder)
    timed([POLLER, "build", "rust"], web.folder)
    return [
        Shape("Plain jq paths, 1,000 a page", main, PLAIN, flat, FAUCET_PAGES),
        Shape(
            "The Rust starter",
            main,
            {"module": "m"},
            flat,
            FAUCET_PAGES,
            extra_config=f'[modules.m]\npath = "{web.folder}/rust/module.wasm"\n',
        ),
        Shape(
            "A `select` in `split`",
            main,
            PLAIN | {"split": '.items[] | select(.status != "returned")'},
            [item for item in flat if item["status"] != "returned"],
            FAUCET_PAGES | {"records_path": "$.items[?(@.status != 'returned')]"},
        ),
        Shape(
            "A reshaping `split`",
            main,
            PLAIN | {"split": ".items[] | {id, updated, cents: .total, by: .customer}"},
            [
                {"id": row["id"], "updated": row["updated"], "cents": row["total"]}
                | {"by": row["customer"]}
                for row in flat
            ],
        ),
        Shape("A computed key", main, PLAIN | {"key": "[.id, .customer]"}, flat),
        Shape(
            "XML",
            web.publish("xml", flat, 1000, write=as_xml),
            PLAIN | {"format": "xml", "split": ".orders.order[]", "next_url": ".orders.next"},
            as_texts,
        ),
        Shape("`reverse`", main, PLAIN | {"reverse": True}, flat[::-1]),
        Shape(
            "Indented 5 KB items, 100 a page",
            web.publish("nested", nested, 100, write=partial(json.dumps, indent=2)),
            PLAIN,
            nested,
            FAUCET_PAGES,
            rows=len(nested),
        ),
        Shape(
            "50 items a page",
            web.publish("small", flat, 50),
            PLAIN | {"max_pages": COUNT},
            flat,
            FAUCET_PAGES,
        ),
        Shape("One JSON body", web.publish("body", flat, COUNT), PLAIN, flat, FAUCET_PAGES),
        Shape(
            "One CSV body",
            web.publish("csv", flat, COUNT, write=as_csv),
            {"format": "csv", "split": ".[]", "key": ".id", "watermark": ".updated"},
            as_texts,
            {"response_format": "csv"},
        ),
        Shape("gzip over TLS", zipped, PLAIN | {"tls.ca": str(web.certificate)}, flat),
        Shape("A second poll, with no change", main, PLAIN, flat, is_second_poll=True),
    ]


def run_poller(web: Site, shape: Shape) -> Run:
    hooks = "".join(f"{key} = {json.dumps(value)}\n" for key, value in shape.hooks.items())
    folder = web.fresh(
        f'[sources.s]\nurl = "{shape.url}"\nquery.since = "{{{{ watermark }}}}"\n'
        f'auth = {{ kind = "bearer", token = "{TOKEN}" }}\n{hooks}{TO_FILE}{shape.extra_config}'
    )
    timed([POLLER, "check"], folder)  # This fills the compile cache.
    if shape.is_second_poll:
        timed([POLLER, "run", "--once"], folder)
    run = timed([POLLER, "run", "--once"], folder)
    with (folder / "out.ndjson").open() as lines:
        for line, text in zip(lines, shape.texts, strict=True):
            assert line.endswith(f',"data":{text}}}\n'), line
    return run


def faucet(web: Site, source: dict[str, Any]) -> tuple[Run, list[str]]:
    """Runs faucet with this REST source, and returns the ids that it has written."""
    if not FAUCET.exists():
        options = "--locked --ignore-rust-version --no-default-features"
        features = ["--features", "source-rest,sink-jsonl"]
        install = f"cargo install faucet-cli@{FAUCET_VERSION} {options}".split()
        subprocess.run([*install, *features, "--root", FAUCET.parents[1]], check=True)
    pipeline = {
        "source": {"type": "rest", "config": source},
        "sink": {"type": "jsonl", "config": {"path": "out.jsonl"}},
        "state": {"type": "file", "config": {"path": "state"}},
    }
    folder = web.fresh("")
    (folder / "faucet.json").write_text(compact({"version": 1, "name": "s", "pipeline": pipeline}))
    run = timed([FAUCET, "run", "faucet.json"], folder)
    return run, re.findall(r'"id":"([^"]+)"', (folder / "out.jsonl").read_text())


def run_faucet(web: Site, shape: Shape) -> Run:
    source = {
        "base_url": web.url,
        "path": shape.url.removeprefix(web.url),
        "auth": {"type": "bearer", "config": {"token": TOKEN}},
        "primary_keys": ["id"],
        "replication_method": {"type": "Incremental"},
        "replication_key": "updated",
    }
    run, ids = faucet(web, source | (shape.faucet or {}))
    assert ids == [item["id"] for item in shape.expected]
    return run


def measure(web: Site, shape: Shape, rounds: int = 5) -> list[str]:
    """Returns the row of a shape."""
    tools: dict[str, Callable[[], Run]] = {"poller": partial(run_poller, web, shape)}
    if shape.faucet:
        tools["faucet"] = partial(run_faucet, web, shape)
    runs = medians(tools, rounds)
    ours, theirs = runs["poller"], runs.get("faucet")
    return [
        shape.name,
        f"{round(shape.rows / ours.seconds, -3):,.0f}",
        f"{theirs.seconds / ours.seconds:.1f}" if theirs else "",
        f"{ours.peak_megabytes:.0f} MB",
        f"{theirs.peak_megabytes:.0f} MB" if theirs else "",
    ]


def main() -> None:
    with site() as web:
        print_table(
            ["Work", "Rows a second", "× faucet", "Peak memory", "faucet's"],
            [measure(web, shape) for shape in publish_shapes(web)],
        )
