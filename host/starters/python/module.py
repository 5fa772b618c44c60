"""The hooks for an API that answers like sample.json."""

from typing import Any

from poller_sdk import Page


def split(page: Page) -> Any:
    return page.json()["items"]


def key(item: dict[str, Any]) -> Any:
    return item["id"]


def watermark(item: dict[str, Any]) -> Any:
    return item["updated"]


def next_url(page: Page) -> Any:
    return page.json().get("next")
