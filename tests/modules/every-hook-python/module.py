"""The hooks that no example has, each steered by the body. A test expects key on line 28."""

from datetime import UTC, datetime

from poller_sdk import Fail, Pending, Reset


def check_settings(settings):
    if "bad" in settings:
        raise ValueError("a bad setting")


def check_response(page):
    return Reset() if page.status == 410 else None


def until(page):
    answers = {"later": Pending(0.25), "never": Fail("no luck"), "done": True}
    return answers.get(page.json().get("state"), False)


def split(page):
    print("splitting", page.headers["x-note"], page.links["next"], page.watermark, page.number)
    return [page.window] if page.window else page.json()["items"]


def key(item, prefix=""):
    return prefix + item["id"]["inner"]


def response_watermark(page):
    # The standard library imports a codec and _strptime for this, which must work without files.
    datetime.strptime(b"2026".decode("cp1252"), "%Y").astimezone(UTC)
    return page.json()["token"]


def count_rows(page):
    return page.json()["rows"]


def compare(item):
    return item.get("state")


def deleted_when(item):
    return item.get("gone")
