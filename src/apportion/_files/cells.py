"""Numbers and dates in a table's cells. What could mean two things is refused, not guessed."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial

_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '\u2019\u00a0\u202f])\d{3}(?:\1\d{3})*(?:[.,]\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
# No zone means UTC anyway, and beside an offset dateutil would ignore or negate that offset.
_UTC_NAME = re.compile(r"UTC|GMT|Z$", re.IGNORECASE)
# dateutil refuses 18:17 PM.
_NEEDLESS_HALF = re.compile(r"(?<![\d:])((?:1[3-9]|2\d):[\d:.,]+)\s*PM", re.IGNORECASE)
_LONGEST_DATE = 80
# The minus sign, and the full-width forms that East Asian keyboards type.
_AS_ASCII = {0x2212: ord("-")} | {code + 0xFEE0: code for code in b"+,-.0123456789"}


class DateOrder(Enum):
    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


def parse_number(text: str, decimal_comma: bool) -> Decimal:
    """`decimal_comma` says that 1,5 may be a number, as in files that do not divide by commas."""
    plain = text if text.isascii() else text.translate(_AS_ASCII)
    if _NUMBER.fullmatch(plain):
        return Decimal(plain)
    if grouped := _GROUPED.fullmatch(plain):
        if decimal_comma and plain.count(",") == 1 and grouped[1] == "," and "." not in plain:
            whole, point = plain.replace(",", ""), plain.replace(",", ".")
            raise ValueError(f"{text!r} is ambiguous; write {whole} or {point}")
        plain = plain.replace(grouped[1], "")
    plain = plain.replace(",", ".")
    if not _NUMBER.fullmatch(plain):
        raise ValueError(f"expected a number, found {text[:40]!r}")
    return Decimal(plain)


def date_order_shown(text: str) -> DateOrder | None:
    """The order of day and month, if this date can be read in only one."""
    found = _YEAR_LAST.match(text)
    if not found:
        return None
    if int(found[3]) > 12:
        return DateOrder.MONTH_FIRST
    return DateOrder.DAY_FIRST if int(found[1]) > 12 or found[2] == "." else None


def parse_time(text: str, order: DateOrder | None, decimal_comma: bool) -> float:
    """A number as it is, or a date as seconds since 1970. `order` is that of its column."""
    if _NUMBER.fullmatch(text.replace(",", ".")) or _GROUPED.fullmatch(text):
        return float(parse_number(text, decimal_comma))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_date(text, order)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _parse_date(text: str, order: DateOrder | None) -> datetime:
    """A date in any spelling, but only if dateutil had to guess no part of it."""
    from dateutil.parser import parse  # Late, since few inputs need it.

    written, day_first = None, False  # the month and the day, where both are numbers
    if found := _YEAR_FIRST.match(text):
        written = int(found[1]), int(found[2])
    elif found := _YEAR_LAST.match(text):
        first, second = int(found[1]), int(found[3])
        if order is None and first != second:
            problem = "may have the day or the month first; write it as YYYY-MM-DD"
            raise ValueError(f"{text!r} {problem}")
        day_first = order is DateOrder.DAY_FIRST
        written = (second, first) if day_first else (first, second)
    plain = _NEEDLESS_HALF.sub(r"\1", _UTC_NAME.sub(" ", text[:_LONGEST_DATE]))
    read = partial(parse, plain, dayfirst=day_first, tzinfos=_offset_zone)
    with suppress(ValueError, ArithmeticError):
        moment = read(default=datetime(4, 1, 1))
        # A part that is missing is taken from the default, so a second default reveals it.
        may_lack = moment.year == 4 or 1 in (moment.month, moment.day)
        is_whole = not may_lack or moment == read(default=datetime(8, 3, 3))
        names_month = f"{moment:%b}".lower() in text.lower()
        is_as_written = written == (moment.month, moment.day) if written else names_month
        if is_whole and is_as_written and len(text) <= _LONGEST_DATE:
            return moment
    expected = "seconds, or a date such as 2024-03-31 14:05:00"
    raise ValueError(f"expected {expected}, found {text[:40]!r}")


def _offset_zone(name: str | None, offset: int | None) -> timezone:
    """Named zones are refused: CST is several, and dateutil would read it as the local one."""
    if name not in (None, "UTC"):
        raise ValueError(name)
    return timezone(timedelta(seconds=offset or 0))
