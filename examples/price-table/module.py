"""One item for each row of an HTML table, named by its heading row."""

from html.parser import HTMLParser

from poller_sdk import Page

Row = dict[str, str]


class TableReader(HTMLParser):
    def __init__(self, table_id: str) -> None:
        super().__init__()
        self.table_id = table_id
        self.rows: list[list[str]] = []
        self.is_in_table = self.is_in_cell = self.is_whole = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "table":
            self.is_in_table = ("id", self.table_id) in attrs
        elif self.is_in_table and tag == "tr":
            self.rows.append([])
            self.is_in_cell = False
        elif self.is_in_table and tag in ("td", "th"):
            self.rows[-1].append("")
            self.is_in_cell = True

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "table"):
            self.is_in_cell = False
        if tag == "table" and self.is_in_table:
            self.is_in_table, self.is_whole = False, True

    def handle_data(self, data: str) -> None:
        if self.is_in_cell:
            self.rows[-1][-1] += data


def split(page: Page) -> list[Row]:
    reader = TableReader(page.settings["table"])
    reader.feed(page.text())
    # A login page has no such table, and that is not the same as no prices.
    if not reader.is_whole:
        raise ValueError(f"the page has no whole table with the id {reader.table_id!r}")
    names, *rows = ([" ".join(cell.split()) for cell in row] for row in reader.rows)
    return [dict(zip(names, row, strict=True)) for row in rows]


def key(row: Row, page: Page) -> str:
    return row[page.settings["key"]]
