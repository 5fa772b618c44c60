"""Implements the WIT interfaces with the hooks of module.py. `poller build` starts from here.

componentize-py looks up each exported interface as a class of the same name. Its methods call the
author's hook with the `Page`, and convert the result to the generated types.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from componentize_py_types import Err, Ok, Result
from wit_world.imports import page as host

import module

from . import Fail, Page, Pending, Reset, Retry, dumps, loads

# There are bindings only for the hooks that module.py has.
with suppress(ImportError):
    from wit_world.exports import item_arrays
with suppress(ImportError):
    from wit_world.exports import paging
with suppress(ImportError):
    from wit_world.exports import response_check
with suppress(ImportError):
    from wit_world.exports import terminal_condition

_ENCODINGS = [
    "ascii",
    "cp437",
    "cp1250",
    "cp1251",
    "cp1252",
    "iso8859_2",
    "iso8859_15",
    "latin_1",
    "utf_8_sig",
    "utf_16",
    "utf_16_be",
    "utf_16_le",
]
_HOOKS_OF_EXPORTS = {"check_progress": ["until"], "next_page": ["next_cursor", "next_url"]}
_MAX_MILLISECONDS: int = 2**63
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

# The standard library imports these on first use. That would be in the sandbox, which has no files
# to import from, so they are imported now, during the build.
importlib.import_module("_strptime")
for _encoding in _ENCODINGS:
    importlib.import_module(f"encodings.{_encoding}")

# Parsing a page makes many objects and no garbage. The collector would go through them again and
# again, and through all that the build has left, which makes the instance copy that memory.
gc.freeze()
gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
hooks: Any = module


class _HostPage(Page):
    """A page whose text the host decodes, since the host knows the charset."""

    def text(self) -> str:
        try:
            return host.text()
        except Err as error:
            raise ValueError(error.value) from None


@cache
def _page() -> Page:
    """Return the page that this instance is for. The first call fetches it from the host."""
    response = host.response()
    position = host.position()
    return _HostPage(
        body=host.body(),
        status=response.status,
        success=response.success,
        url=response.url,
        headers=dict(response.headers),
        links=dict(response.links),
        format=response.format,
        settings=loads(host.settings()),
        watermark=loads(position.watermark or "null"),
        cursor=loads(position.cursor or "null"),
        item=loads(position.item or "null"),
        outputs=loads(position.outputs or "null"),
        number=position.number,
        total=position.total,
        now=position.now,
        window=loads(host.window() or "null"),
    )


def _format_error(error: Exception, hook: object) -> str:
    """Return the exception's message, with its innermost location in the author's own files.

    An exception with no such location is about the result of the hook.
    """
    directory = os.path.dirname(hooks.__file__) + "/"
    location = ""
    if code := getattr(hook, "__code__", None):
        path = code.co_filename.removeprefix(directory)
        location = f" (in the result of {code.co_name}, {path}:{code.co_firstlineno})"
    for frame, line in traceback.walk_tb(error.__traceback__):
        path = frame.f_code.co_filename
        # The SDK is in the author's directory too.
        if path.startswith(directory) and frame.f_globals["__package__"] != __package__:
            location = f" ({path.removeprefix(directory)}:{line} in {frame.f_code.co_name})"
    return f"{type(error).__name__}: {error}{location}"


def _export(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Wrap a method, so that an exception becomes the error of its WIT result."""

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **named: Arguments.kwargs) -> Returned:
        try:
            return function(*arguments, **named)
        except Exception as error:
            names = _HOOKS_OF_EXPORTS.get(function.__name__, [function.__name__])
            hook = next((getattr(hooks, name) for name in names if hasattr(hooks, name)), None)
            raise Err(_format_error(error, hook)) from error
        finally:
            # The instance never exits, so nothing else would flush what the hook has printed.
            print(end="", flush=True)

    return wrapper


def _takes_page(hook: Callable[..., Any]) -> bool:
    """Return whether a hook on items wants the page as its second argument."""
    parameters = list(inspect.signature(hook).parameters.values())
    if len(parameters) < 2:
        return False
    second = parameters[1]
    # An optional parameter of another name is the author's own.
    return second.name == "page" or second.default is second.empty


def _run_on_items(
    hook: Callable[..., Any], items: list[Any], are_texts: bool = False
) -> tuple[list[str], list[tuple[int, str]]]:
    """Return the hook's result for each item as JSON, and the index and message of each error."""
    extra_arguments = [_page()] if _takes_page(hook) else []
    values, errors = [], []
    for index, item in enumerate(items):
        try:
            values.append(dumps(hook(loads(item) if are_texts else item, *extra_arguments)))
        except Exception as error:  # noqa: BLE001 - it becomes that item's result
            values.append("null")
            errors.append((index, _format_error(error, hook)))
    return values, errors


def _map_items(hook: Callable[..., Any], items: list[str]) -> list[Result[str, str]]:
    """Return the hook's result for each item, as JSON or as an error."""
    values, errors = _run_on_items(hook, items, are_texts=True)
    results: list[Result[str, str]] = [Ok(value) for value in values]
    for index, message in errors:
        results[index] = Err(message)
    return results


def _split() -> Iterable[Any]:
    items: Iterable[Any] | None = hooks.split(_page())
    if items is None or isinstance(items, dict | str | bytes):
        raise TypeError(f"expected a list of items, not {type(items).__name__}")
    return items


def _to_milliseconds(seconds: float) -> int:
    milliseconds = round(seconds * 1000)
    return min(max(0, milliseconds), _MAX_MILLISECONDS)


class SettingsCheck:
    """Exports the hook `check_settings`."""

    @_export
    def check_settings(self) -> None:
        # A hook may return its refusal, such as Fail(reason), instead of raising it.
        refusal = hooks.check_settings(loads(host.settings()))
        if refusal not in (None, True):
            raise ValueError(getattr(refusal, "reason", refusal))


class RecordList:
    """Exports the hook `list_path`."""

    @_export
    def list_path(self, format: str) -> str:
        return dumps(hooks.list_path(loads(host.settings()), format))


class ResponseCheck:
    """Exports the hook `check_response`."""

    @_export
    def check_response(self) -> response_check.Verdict:
        match hooks.check_response(_page()):
            case None:
                return response_check.Verdict_Accept()
            case Retry(seconds):
                return response_check.Verdict_Retry(_to_milliseconds(seconds))
            case Reset():
                return response_check.Verdict_Reset()
            case Fail(reason):
                return response_check.Verdict_Fail(str(reason))
            case other:
                raise TypeError(f"expected None, Retry(), Reset() or Fail(…), not {other!r}")


class TerminalCondition:
    """Exports the hook `until`."""

    @_export
    def check_progress(self) -> terminal_condition.Progress:
        match hooks.until(_page()):
            case True:
                return terminal_condition.Progress_Done()
            case False | None:
                return terminal_condition.Progress_Pending(None)
            case Pending(seconds):
                return terminal_condition.Progress_Pending(_to_milliseconds(seconds))
            case Fail(reason):
                return terminal_condition.Progress_Failed(str(reason))
            case other:
                raise TypeError(f"expected True, False, Pending(…) or Fail(…), not {other!r}")


class Split:
    """Exports the hook `split`."""

    @_export
    def split(self) -> list[str]:
        return [dumps(item) for item in _split()]


class ItemArrays:
    """Exports the hooks `split`, `key` and `watermark` again, with one text for all items."""

    text = "[]"
    originals: list[Any] | None = None
    """The items as `split` has returned them, if it returned a list."""
    copies: list[Any] | None = None
    """The items as `key` and `watermark` get them, parsed from `text`."""

    @_export
    def split(self) -> bytes:
        items = _split()
        if isinstance(items, list):
            ItemArrays.originals = items
            ItemArrays.text = dumps(items)
        else:
            # A generator may change an item that it has given, so each is written as it comes.
            ItemArrays.text = f"[{','.join(map(dumps, items))}]"
        return ItemArrays.text.encode()

    @_export
    def keys(self) -> item_arrays.Answers:
        return self._answers(hooks.key)

    @_export
    def watermarks(self) -> item_arrays.Answers:
        return self._answers(hooks.watermark)

    def _answers(self, hook: Callable[..., Any]) -> item_arrays.Answers:
        # The last hook may have changed an item, and checking that is quicker than parsing again.
        copies = ItemArrays.copies
        if copies is None or copies != ItemArrays.originals:
            copies = ItemArrays.copies = loads(ItemArrays.text)
        values, errors = _run_on_items(hook, copies)
        return item_arrays.Answers(f"[{','.join(values)}]".encode(), errors)


class IdempotencyKey:
    """Exports the hook `key`."""

    @_export
    def keys(self, items: list[str]) -> list[Result[str, str]]:
        return _map_items(hooks.key, items)


class Watermark:
    """Exports the hook `watermark`."""

    @_export
    def watermarks(self, items: list[str]) -> list[Result[str, str]]:
        return _map_items(hooks.watermark, items)


class Comparison:
    """Exports the hook `compare`."""

    @_export
    def compared_parts(self, items: list[str]) -> list[Result[str, str]]:
        return _map_items(hooks.compare, items)


class DeletionCheck:
    """Exports the hook `deleted_when`."""

    @_export
    def deletions(self, items: list[str]) -> list[Result[str, str]]:
        return _map_items(hooks.deleted_when, items)


class ResponseWatermark:
    """Exports the hook `response_watermark`."""

    @_export
    def response_watermark(self) -> str:
        return dumps(hooks.response_watermark(_page()))


class RowCount:
    """Exports the hook `count_rows`."""

    @_export
    def count_rows(self) -> list[int]:
        count = hooks.count_rows(_page())
        if type(count) is not int or count < 0:
            raise TypeError(f"expected a count, not {count!r}")
        return [count]


class Paging:
    """Exports the hook `next_cursor` or `next_url`."""

    @_export
    def next_page(self, count: int) -> paging.Next:
        _page().count = count
        if hasattr(hooks, "next_cursor"):
            cursor = hooks.next_cursor(_page())
            return paging.Next_Cursor(dumps(cursor))
        match hooks.next_url(_page()):
            case None | False:
                return paging.Next_End()
            case str(url):
                return paging.Next_Url(url)
            case other:
                raise TypeError(f"expected a URL or None, not {other!r}")
