"""Write a poller module as plain functions in module.py. Define only those that you need.

    def check_settings(settings)    raises to refuse the source's settings
    def list_path(settings, format) returns the names that lead to the list, to read it in slices
    def check_response(page)        returns None, Retry(seconds), Reset() or Fail(reason)
    def until(page)                 returns True, False, Pending(seconds) or Fail(reason)
    def split(page)                 returns the items
    def key(item)                   returns the item's key
    def watermark(item)             returns the item's watermark
    def compare(item)               returns the part of the item that counts as its content
    def deleted_when(item)          returns True if the item is the API's tombstone for its key
    def response_watermark(page)    returns a token, or None
    def count_rows(page)            returns how many rows the API sent, if split filters them
    def next_url(page)              returns a URL, or None
    def next_cursor(page)           returns a cursor, or None

A hook that takes an item may also take the page, as in key(item, page). An exception from such a
hook only makes that item a dead letter, and one from any other hook fails the poll.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ._json import dumps, loads

__all__ = ["Fail", "Page", "Pending", "Reset", "Retry", "dumps", "loads"]


@dataclass
class Page:
    """One response, and its position in the poll.

    In tests, make one like this: Page(b'{"items": []}').
    """

    body: bytes = b""
    """The body's bytes, decompressed."""
    status: int = 200
    """The HTTP status."""
    success: bool = True
    """Whether the source accepts the status. Only check_response sees False."""
    url: str = "https://api.example/"
    """The URL that answered, after redirects."""
    headers: dict[str, str] = field(default_factory=dict)
    """The headers, with lower-case names."""
    links: dict[str, str] = field(default_factory=dict)
    """The URLs of the Link header, by rel."""
    format: str = "json"
    """The body's format, from the source's `format` or else from the Content-Type."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The source's `settings` table."""
    watermark: Any = None
    """The stored watermark, if there is one yet."""
    cursor: Any = None
    """The cursor that led to this page. The first page has none."""
    item: Any = None
    """The data of the parent's event, if the source is in a chain."""
    outputs: Any = None
    """The data of every ancestor's event by source name, if the source is in a chain."""
    number: int = 1
    """The page's number, from 1."""
    total: int = 0
    """The number of rows on the poll's earlier pages."""
    count: int = 0
    """The number of rows on this page. Only next_url and next_cursor see it."""
    now: str = "2026-01-01T00:00:00Z"
    """The time when the poll started, in RFC 3339."""
    window: dict[str, Any] | None = None
    """The `start` and `end` that the request asked for, if the source has `window`."""

    def text(self) -> str:
        """Return the body, decoded from its charset."""
        return self.body.decode("utf-8-sig")

    def json(self) -> Any:
        """Return the body as JSON, parsed once for all hooks. Numbers keep all their digits."""
        return self._parsed

    @cached_property
    def _parsed(self) -> Any:
        return loads(self.text())


@dataclass(frozen=True)
class Retry:
    """Tells poller to repeat the request under the source's `retry`, after at least this long."""

    seconds: float = 0


@dataclass(frozen=True)
class Reset:
    """Tells poller that the watermark has expired, so that it goes back to `initial_watermark`."""


@dataclass(frozen=True)
class Fail:
    """Tells poller to fail the poll, or the wait, for this reason."""

    reason: str


@dataclass(frozen=True)
class Pending:
    """Tells poller that the wait is not over, and to poll again after this long."""

    seconds: float
