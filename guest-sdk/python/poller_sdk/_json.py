"""Reads and writes JSON without losing a digit.

Python's integers keep their digits by themselves. `loads` makes a `_VerbatimFloat` of each float
that would not, and `dumps` writes that as it was read.
"""

import json
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, NoReturn


class _VerbatimFloat(float):
    """A float that remembers its text, because repr would not give it back. 19.90 is one."""

    text: str
    any_created = False
    """Whether any instance has been made. Until then, `dumps` need not look for one."""

    def __repr__(self) -> str:
        return self.text


def _parse_float(text: str) -> float:
    number = float(text)
    if repr(number) == text:
        return number
    verbatim = _VerbatimFloat(text)
    verbatim.text = text
    _VerbatimFloat.any_created = True
    return verbatim


def _reject_constant(word: str) -> NoReturn:
    """Refuse NaN and Infinity, which the library would accept."""
    raise ValueError(f"{word} is not JSON")


def _reject_object(value: object) -> NoReturn:
    advice = "; use its .isoformat()" if hasattr(value, "isoformat") else ""
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON{advice}")


_decoder = json.JSONDecoder(parse_float=_parse_float, parse_constant=_reject_constant)
_encoder = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_reject_object
)


def loads(text: str) -> Any:
    """Parse JSON like json.loads, but so that dumps gives each number back as it was written."""
    return _decoder.decode(text)


def dumps(value: Any) -> str:
    """Return the value as JSON, like json.dumps. The value may also contain a Decimal."""
    # Most keys and watermarks are plain text, which needs no encoder.
    if type(value) is str and value.isascii():
        return encode_basestring(value)
    # The library's encoder is much faster, but it prints every float as float's own repr does, and
    # raises TypeError for a Decimal.
    try:
        text = _encode_exactly(value) if _VerbatimFloat.any_created else _encoder.encode(value)
    except TypeError:
        text = _encode_exactly(value)
    if text.isascii():
        return text
    # Half a surrogate pair cannot be encoded as UTF-8, so it becomes the escape that it came in.
    return text.encode(errors="backslashreplace").decode()


def _encode_exactly(value: Any) -> str:
    """Return the value as JSON, with every digit of each _VerbatimFloat and Decimal."""
    if isinstance(value, dict):
        members = (f"{_encode_name(name)}:{_encode_exactly(part)}" for name, part in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_encode_exactly, value)) + "]"
    if isinstance(value, _VerbatimFloat | Decimal):
        return str(value)
    return _encoder.encode(value)


def _encode_name(name: Any) -> str:
    """Return a dict's key as a JSON string, whatever its type."""
    text = name if isinstance(name, str) else _encode_exactly(name)
    return _encoder.encode(text)
