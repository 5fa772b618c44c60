"""dlt on a list of URLs, some at once: peer_dlt_parallel.py WORKERS URL…

Prints the seconds after its imports.
"""

import os
import sys
import time
from collections.abc import Iterator
from typing import Any

os.environ |= {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    "DLT_DATA_DIR": "dlt",
    "EXTRACT__WORKERS": sys.argv[1],
}

import dlt  # type: ignore[import-not-found]
from dlt.sources.helpers import requests  # type: ignore[import-not-found]


def fetch(url: str) -> Any:
    return requests.get(url).json()["items"]


def items() -> Iterator[Any]:
    yield from map(dlt.defer(fetch), sys.argv[2:])


started = time.perf_counter()
resource = dlt.resource(items, primary_key="id", max_table_nesting=0)
destination = dlt.destinations.filesystem(os.path.abspath("out"))
dlt.pipeline("bench", destination=destination).run(resource, loader_file_format="jsonl")
print(time.perf_counter() - started)
