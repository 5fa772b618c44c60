"""The rules of a shop's order API: it pages by cursor, reports errors inside a 200, and lists test
orders among the real ones."""

from typing import Any

from poller_sdk import Fail, Page, Retry

Order = dict[str, Any]


def list_path(settings: dict[str, Any], format: str) -> list[str]:
    """A listing can be of any size, since poller may then read it in slices."""
    return ["orders"]


def check_response(page: Page) -> Retry | Fail | None:
    match page.json().get("error"):
        case None:
            return None
        case "throttled":
            return Retry(seconds=1)
        case error:
            return Fail(f"the shop says: {error}")


def split(page: Page) -> list[Order]:
    include_tests = page.settings.get("include_tests", False)
    orders = page.json()["orders"]
    return [order for order in orders if include_tests or not order.get("test")]


def key(order: Order) -> Any:
    return order["id"]


def watermark(order: Order) -> Any:
    return order["updated"]


def next_cursor(page: Page) -> Any:
    return page.json().get("next")
