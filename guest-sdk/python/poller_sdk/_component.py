"""Joins module.py to the generated bindings. `poller build` starts from here."""

from __future__ import annotations

import importlib
import inspect
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from componentize_py_types import Err, Ok, Result
from wit_world.imports import page as host

import module

from . import Fail, Page, Pending, Reset, Retry, dumps, loads

# There are bindings only for the hooks that module.py has.
with suppress(ImportError):
    from wit_world.exports import paging
with suppress(ImportError):
    from wit_world.exports import response_check
with suppress(ImportError):
    from wit_world.exports import terminal_condition

_ENCODINGS = "ascii cp437 cp1250 cp1251 cp1252 iso8859_2 iso8859_15 latin_1 utf_8_sig utf_16 utf_16_be utf_16_le"
# The library imports these on first use, when a module has no files to import from.
for _name in ["_strptime", *(f"encodings.{name}" for name in _ENCODINGS.split())]:
    importlib.import_module(_name)

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
hooks: Any = module


class _HostPage(Page):
    def text(self) -> str:
        try:
            return host.text()
        except Err as error:
            raise ValueError(error.value) from None


@cache
def _page() -> Page:
    response, position = host.response(), host.position()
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
    )


def _describe(error: Exception) -> str:
    """The exception, and the innermost place in the author's own files."""
    folder = os.path.dirname(hooks.__file__) + "/"
    places = [
        f" ({frame.f_code.co_filename.removeprefix(folder)}:{line} in {frame.f_code.co_name})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename.startswith(folder)
        and frame.f_globals["__package__"] != __package__
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"


def _hook(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    @wraps(function)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Answer:
        try:
            return function(*arguments, **named)
        except Exception as error:
            raise Err(_describe(error)) from error
        finally:
            print(end="", flush=True)

    return guarded


def _ask_of_each(hook: Callable[..., Any], items: list[str]) -> list[Result[str, str]]:
    second = list(inspect.signature(hook).parameters.values())[1:2]
    # An optional parameter of another name is the author's own.
    rest = [_page() for wanted in second if wanted.name == "page" or wanted.default is wanted.empty]

    def answer(item: str) -> Result[str, str]:
        try:
            return Ok(dumps(hook(loads(item), *rest)))
        except Exception as error:  # noqa: BLE001 - it becomes that item's answer
            return Err(_describe(error))

    return [answer(item) for item in items]


def _milliseconds(seconds: float) -> int:
    return min(max(0, round(seconds * 1000)), 2**63)


class SettingsCheck:
    @_hook
    def check_settings(self) -> None:
        refusal = hooks.check_settings(loads(host.settings()))
        if refusal not in (None, True):
            raise ValueError(getattr(refusal, "reason", refusal))


class ResponseCheck:
    @_hook
    def check_response(self) -> response_check.Verdict:
        match hooks.check_response(_page()):
            case None:
                return response_check.Verdict_Accept()
            case Retry(seconds):
                return response_check.Verdict_Retry(_milliseconds(seconds))
            case Reset():
                return response_check.Verdict_Reset()
            case Fail(reason):
                return response_check.Verdict_Fail(str(reason))
            case other:
                raise TypeError(f"expected None, Retry(), Reset() or Fail(…), not {other!r}")


class TerminalCondition:
    @_hook
    def check_progress(self) -> terminal_condition.Progress:
        match hooks.until(_page()):
            case True:
                return terminal_condition.Progress_Done()
            case False | None:
                return terminal_condition.Progress_Pending(None)
            case Pending(seconds):
                return terminal_condition.Progress_Pending(_milliseconds(seconds))
            case Fail(reason):
                return terminal_condition.Progress_Failed(str(reason))
            case other:
                raise TypeError(f"expected True, False, Pending(…) or Fail(…), not {other!r}")


class Split:
    @_hook
    def split(self) -> list[str]:
        items = hooks.split(_page())
        if items is None or isinstance(items, dict | str | bytes):
            raise TypeError(f"expected a list of items, not {type(items).__name__}")
        return [dumps(item) for item in items]


class IdempotencyKey:
    @_hook
    def keys(self, items: list[str]) -> list[Result[str, str]]:
        return _ask_of_each(hooks.key, items)


class Watermark:
    @_hook
    def watermarks(self, items: list[str]) -> list[Result[str, str]]:
        return _ask_of_each(hooks.watermark, items)


class ResponseWatermark:
    @_hook
    def response_watermark(self) -> str:
        return dumps(hooks.response_watermark(_page()))


class RowCount:
    @_hook
    def count_rows(self) -> list[int]:
        count = hooks.count_rows(_page())
        if type(count) is not int or count < 0:
            raise TypeError(f"expected a count, not {count!r}")
        return [count]


class Paging:
    @_hook
    def next_page(self, count: int) -> paging.Next:
        _page().count = count
        if hasattr(hooks, "next_cursor"):
            return paging.Next_Cursor(dumps(hooks.next_cursor(_page())))
        match hooks.next_url(_page()):
            case None | False:
                return paging.Next_End()
            case str(url):
                return paging.Next_Url(url)
            case other:
                raise TypeError(f"expected a URL or None, not {other!r}")
