"""Peak memory for exports of 2 GB, and for many large bodies at once."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import POLLER, Site, compact, items, print_table, site, timed, xml_element

EXPORT_BYTES = 2 * 10**9
SOURCES = 24
SOURCE_BYTES = 50 * 10**6
# Making each record anew would take Python longer than poller takes to read it.
BLOCK_RECORDS = 20_000
SINK = '[sinks.out]\nkind = "file"\npath = "out.ndjson"\n'


@dataclass
class Format:
    name: str
    split: str
    start: str
    record: Callable[[dict[str, Any]], str]
    separator: str
    end: str


def csv_row(item: dict[str, Any]) -> str:
    return ",".join(map(str, item.values()))


JSON = Format("JSON", ".items[]", '{"items":[', compact, ",", "]}")
FORMATS = [
    Format("CSV", ".[]", ",".join(next(items(1))) + "\n", csv_row, "\n", "\n"),
    Format("NDJSON", ".[]", "", compact, "\n", "\n"),
    JSON,
    Format("XML", ".orders.order[]", "<orders>", xml_element, "", "</orders>"),
]


def write_export(path: Path, form: Format, size: int) -> int:
    """Writes a body of at least `size` bytes, and returns the number of its records."""
    records = (form.record(item | {"id": f"BLOCK-{item['id']}"}) for item in items(BLOCK_RECORDS))
    block = form.separator.join(records)
    blocks = -(-size // len(block))
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as body:
        for number in range(blocks):
            body.write(form.separator if number else form.start)
            body.write(block.replace("BLOCK", f"{number:05}"))
        body.write(form.end)
    return blocks * BLOCK_RECORDS


def measure(web: Site, name: str, form: Format, size: int, sources: int, dedupe: str) -> list[str]:
    export = web.folder / "www/export"
    count = sources * write_export(export, form, size)
    source = (
        f'url = "{web.url}/export"\nformat = "{form.name.lower()}"\nsplit = "{form.split}"\n'
        f'key = ".id"\ndedupe = "{dedupe}"\nsink = "out"\n'
    )
    folder = web.fresh("".join(f"[sources.s{n}]\n{source}" for n in range(sources)) + SINK)
    run = timed([POLLER, "run", "--once"], folder)
    with (folder / "out.ndjson").open("rb") as lines:
        assert sum(1 for _ in lines) == count
    shutil.rmtree(folder)
    export.unlink()
    return [name, f"{count:,}", f"{run.seconds:.0f} s", f"{run.peak_megabytes:.0f} MB"]


def main() -> None:
    with site() as web:
        rows = [measure(web, f"2 GB of {f.name}", f, EXPORT_BYTES, 1, "off") for f in FORMATS]
        many = f"{SOURCES} sources with 50 MB of JSON each"
        rows.append(measure(web, many, JSON, SOURCE_BYTES, SOURCES, "changes"))
        print_table(["Work", "Events", "Time", "Peak memory"], rows)
