"""A spreadsheet's CSV, as people save it. What cannot be told is never guessed."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone

import dateutil.parser

from ..schemas.errors import BadRecordError

_SEPARATORS = ",;\t|"
_SPELLINGS = {"labeledat": "labelled_at", "labeler": "labeller", "image": "images"} | {
    name.replace("_", ""): name
    for name in (
        *("post_id", "id", "label", "labeller", "labelled_at", "verdict_id"),
        *("domain", "language", "text", "images"),
    )
}
_REFORMATTED_NUMBER = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d+[.,]00?|\d{1,3}([,.'\s]\d{3})+")
_BETWEEN_IMAGES = re.compile(r"\s*[\n|]\s*|[,;]?\s+(?=https?://)")
_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?|\d{13}")
_DATE_FIX = "write it as 2024-12-31 18:30"


class LineError(Exception):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


def read_sheet(text: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Each row's line, and its filled cells by column. Titles above the header are passed over."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for separator in _SEPARATORS:
        if header := _find_header(text, separator):
            break
    else:
        raise LineError(1, "expected JSON Lines, or a header with the columns post_id and label")
    header_line, names = header
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise LineError(header_line, f"there are two columns for {twice[0]}: remove one")
    for line, cells in _rows(text, separator):
        if line <= header_line or not any(cells) or _names(cells) == names:
            continue
        if any(cells[len(names) :]):
            raise LineError(line, f"more cells than columns: quote any text with {separator!r}")
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        post_id = row.get("post_id") or row.get("id", "")
        if _REFORMATTED_NUMBER.fullmatch(post_id):
            raise LineError(
                line,
                f"a spreadsheet has turned the id into the number {post_id}: "
                "format that column as text, and paste the ids again",
            )
        yield line, row | ({"images": _images(row["images"])} if "images" in row else {})


def _find_header(text: str, separator: str) -> tuple[int, list[str | None]] | None:
    for line, raw in enumerate(io.StringIO(text, newline=""), 1):
        names = _names(next(csv.reader([raw], delimiter=separator), []))
        if "label" in names and ("post_id" in names or "id" in names):
            return line, names
    return None


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        raise LineError(line, 'a quote is misplaced or not closed: write one as ""') from None


def _names(cells: list[str]) -> list[str | None]:
    return [_SPELLINGS.get(re.sub(r"[\W_]", "", cell.casefold())) for cell in cells]


def _images(cell: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        return [name for _, name in re.findall(r"""(["'])(.*?)\1""", cell)]
    return _BETWEEN_IMAGES.split(cell)


def read_time(value: str) -> datetime:
    """In UTC unless it says otherwise. A date alone is the end of that day."""
    if _UNIX_TIME.fullmatch(value):
        return datetime.fromtimestamp(
            int(value) / 1000 if value[10:].isdigit() else float(value), UTC
        )
    # dateutil reads UTC+2 as POSIX does, which is the opposite of what people mean.
    spelled = re.sub(r"(UTC|GMT)(?=[+-])", "", value)
    orders = (False,) if re.match(r"\d{4}", value) else (False, True)
    try:
        # What the value leaves out comes from the default, so that two defaults disagree on it.
        readings = {
            _parse(spelled, day_first, datetime(2000 + 4 * n, 1 + 2 * n, 1 + n))
            for day_first in orders
            for n in (0, 1)
        }
    except (ValueError, OverflowError):
        raise BadRecordError(f"cannot read the date {value!r}: {_DATE_FIX}") from None
    if len(readings) > 1:
        raise BadRecordError(f"the date {value!r} is ambiguous: {_DATE_FIX}")
    [time] = readings
    if _parse(spelled, False, datetime(2000, 1, 1, hour=1)).hour != time.hour:
        return time.replace(hour=23, minute=59, second=59)
    return time


def _parse(value: str, day_first: bool, default: datetime) -> datetime:
    return dateutil.parser.parse(value, default=default, dayfirst=day_first, tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError("several zones share each abbreviation")
    return timezone(timedelta(seconds=offset or 0))
