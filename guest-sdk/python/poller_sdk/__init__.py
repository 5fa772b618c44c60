"""Write a poller module as plain functions in module.py. Define only those that you need.

    def check_settings(settings)       raise to refuse the source's settings
    def check_response(page)           None, Retry(seconds), Reset() or Fail(reason)
    def until(page)                    True, False, Pending(seconds) or Fail(reason)
    def split(page)                    the items
    def key(item)                      or key(item, page)
    def watermark(item)                or watermark(item, page)
    def response_watermark(page)       a token, or None
    def count_rows(page)               how many rows the API sent, if split filters them
    def next_url(page)                 a URL, or None
    def next_cursor(page)              a cursor, or None

An exception fails the poll, except that one from key or watermark sets just that item aside.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ._json import dumps, loads

__all__ = ["Fail", "Page", "Pending", "Reset", "Retry", "dumps", "loads"]


@dataclass
class Page:
    """One response, and where in the poll it came. In tests: Page(b'{"items": []}')."""

    body: bytes = b""
    status: int = 200
    success: bool = True
    """Whether the source accepts the status. Only check_response sees False."""
    url: str = "https://api.example/"
    headers: dict[str, str] = field(default_factory=dict)
    """With lower-case names."""
    links: dict[str, str] = field(default_factory=dict)
    """The Link header, by rel."""
    format: str = "json"
    settings: dict[str, Any] = field(default_factory=dict)
    watermark: Any = None
    """The stored one, if there is one yet."""
    cursor: Any = None
    item: Any = None
    """In a chain, the data of the parent's event."""
    outputs: Any = None
    """In a chain, every ancestor's, by source."""
    number: int = 1
    total: int = 0
    """How many rows the poll's earlier pages had."""
    count: int = 0
    """How many this page has. Only next_url and next_cursor see it."""
    now: str = "2026-01-01T00:00:00Z"
    """When the poll started."""

    def text(self) -> str:
        """The body, decoded from its charset."""
        return self.body.decode("utf-8-sig")

    def json(self) -> Any:
        """The body, parsed once for all hooks. Numbers keep all their digits."""
        return self._parsed

    @cached_property
    def _parsed(self) -> Any:
        return loads(self.text())


@dataclass(frozen=True)
class Retry:
    """Repeat the request under the source's `retry`, waiting at least this long."""

    seconds: float = 0


@dataclass(frozen=True)
class Reset:
    """The watermark has expired: go back to `initial_watermark`."""


@dataclass(frozen=True)
class Fail:
    """Fail the poll, or the wait."""

    reason: str


@dataclass(frozen=True)
class Pending:
    """The wait is not over. Look again after this long."""

    seconds: float
