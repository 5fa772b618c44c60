"""Makes an item of each row of an HTML table. The heading row names the items' fields."""

from enum import Enum, auto
from html.parser import HTMLParser

from poller_sdk import Page

Row = dict[str, str]


class Position(Enum):
    OUTSIDE = auto()
    IN_TABLE = auto()
    IN_CELL = auto()


class TableReader(HTMLParser):
    """Collects the text of each cell of the table that has the given id."""

    def __init__(self, table_id: str) -> None:
        super().__init__()
        self.table_id = table_id
        self.rows: list[list[str]] = []
        self.position = Position.OUTSIDE
        self.is_complete = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "table":
            is_wanted = ("id", self.table_id) in attrs
            self.position = Position.IN_TABLE if is_wanted else Position.OUTSIDE
        elif self.position != Position.OUTSIDE and tag == "tr":
            self.rows.append([])
            self.position = Position.IN_TABLE
        elif self.position != Position.OUTSIDE and tag in ("td", "th"):
            self.rows[-1].append("")
            self.position = Position.IN_CELL

    def handle_endtag(self, tag: str) -> None:
        if self.position == Position.IN_CELL and tag in ("td", "th"):
            self.position = Position.IN_TABLE
        elif self.position != Position.OUTSIDE and tag == "table":
            self.position = Position.OUTSIDE
            self.is_complete = True

    def handle_data(self, data: str) -> None:
        if self.position == Position.IN_CELL:
            self.rows[-1][-1] += data


def collapse_spaces(cells: list[str]) -> list[str]:
    return [" ".join(cell.split()) for cell in cells]


def split(page: Page) -> list[Row]:
    reader = TableReader(page.settings["table"])
    reader.feed(page.text())
    # A login page has no such table, and that is not the same as no prices.
    if not reader.is_complete:
        raise ValueError(f"the page has no whole table with the id {reader.table_id!r}")
    names, *rows = map(collapse_spaces, reader.rows)
    return [dict(zip(names, row, strict=True)) for row in rows]


def key(row: Row, page: Page) -> str:
    return row[page.settings["key"]]
