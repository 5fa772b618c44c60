"""Airbyte's declarative CDK on the same pages: peer_airbyte.py URL. Prints as peer_dlt.py does."""

import json
import os
import sys
import time
from pathlib import Path

from airbyte_cdk.cli.source_declarative_manifest._run import (  # type: ignore[import-not-found]
    handle_command,
)

started = time.perf_counter()
base, path = sys.argv[1].rsplit("/", 1)
paging = {
    "type": "CursorPagination",
    "cursor_value": "{{ response.next }}",
    "stop_condition": "{{ not response.next }}",
}
stream = {
    "type": "DeclarativeStream",
    "name": "items",
    "primary_key": "id",
    "schema_loader": {"type": "InlineSchemaLoader", "schema": {"type": "object"}},
    "retriever": {
        "type": "SimpleRetriever",
        "requester": {"type": "HttpRequester", "url_base": base, "path": path},
        "record_selector": {
            "type": "RecordSelector",
            "extractor": {"type": "DpathExtractor", "field_path": ["items"]},
        },
        "paginator": {
            "type": "DefaultPaginator",
            "page_token_option": {"type": "RequestPath"},
            "pagination_strategy": paging,
        },
    },
    "incremental_sync": {
        "type": "DatetimeBasedCursor",
        "cursor_field": "updated",
        "datetime_format": "%Y-%m-%dT%H:%M:%SZ",
        "start_datetime": "2025-01-01T00:00:00Z",
    },
}
manifest = {
    "version": "7.0.0",
    "type": "DeclarativeSource",
    "check": {"type": "CheckStream", "stream_names": ["items"]},
    "streams": [stream],
    "spec": {"type": "Spec", "connection_specification": {"type": "object"}},
}
selected = {
    "stream": {"name": "items", "json_schema": {}, "supported_sync_modes": ["incremental"]},
    "sync_mode": "incremental",
    "destination_sync_mode": "append",
}
Path("config.json").write_text(json.dumps({"__injected_declarative_manifest": manifest}))
Path("catalog.json").write_text(json.dumps({"streams": [selected]}))
with open("out.jsonl", "w") as out:
    os.dup2(out.fileno(), sys.stdout.fileno())
handle_command(["read", "--config", "config.json", "--catalog", "catalog.json"])
print(time.perf_counter() - started, file=sys.stderr)
