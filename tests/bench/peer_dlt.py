"""dlt's REST source on the same pages: peer_dlt.py URL. Prints the seconds after its imports."""

import os
import sys
import time

os.environ |= {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    "DLT_DATA_DIR": "dlt",
}

import dlt  # type: ignore[import-not-found]
from dlt.sources.rest_api import rest_api_source  # type: ignore[import-not-found]

started = time.perf_counter()
base, path = sys.argv[1].rsplit("/", 1)
endpoint = {
    "path": path,
    "data_selector": "items",
    "paginator": {"type": "json_link", "next_url_path": "next"},
    "incremental": {"cursor_path": "updated", "start_param": "since"},
}
resource = {"name": "items", "primary_key": "id", "max_table_nesting": 0, "endpoint": endpoint}
source = rest_api_source({"client": {"base_url": base + "/"}, "resources": [resource]})
destination = dlt.destinations.filesystem(os.path.abspath("out"))
dlt.pipeline("bench", destination=destination).run(source, loader_file_format="jsonl")
print(time.perf_counter() - started)
