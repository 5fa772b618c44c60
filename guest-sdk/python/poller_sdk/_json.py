"""JSON that keeps every digit. Python's integers do by themselves; its floats need help."""

import json
from decimal import Decimal
from typing import Any, NoReturn


class _SpeltFloat(float):
    """A float that remembers a spelling which repr would not give back, like 19.90."""

    text: str
    exists = False

    def __repr__(self) -> str:
        return self.text


def _parse_float(text: str) -> float:
    number = float(text)
    if repr(number) == text:
        return number
    spelt = _SpeltFloat(text)
    spelt.text = text
    _SpeltFloat.exists = True
    return spelt


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


_decoder = json.JSONDecoder(parse_float=_parse_float, parse_constant=_refuse)
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def loads(text: str) -> Any:
    """Like json.loads, but dumps gives each number back as it was written."""
    return _decoder.decode(text)


def dumps(value: Any) -> str:
    """Like json.dumps, and also takes a Decimal."""
    # The library's encoder is much faster, but prints every float as float's own repr does.
    try:
        text = _write(value) if _SpeltFloat.exists else _encoder.encode(value)
    except TypeError:
        text = _write(value)
    # Half a surrogate pair cannot leave as UTF-8, but can as the escape that it came in.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _write(value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{_write_name(name)}:{_write(part)}" for name, part in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_write, value)) + "]"
    if isinstance(value, _SpeltFloat | Decimal):
        return str(value)
    return _encoder.encode(value)


def _write_name(name: Any) -> str:
    return _encoder.encode(name if isinstance(name, str) else _write(name))
