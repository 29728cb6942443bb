"""Numbers and dates in a table's cells. What could mean two things is refused, not guessed."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum

_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '\u2019\u00a0\u202f])\d{3}(?:\1\d{3})*(?:[.,]\d+)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CLOCK = re.compile(
    r"(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[AP]M)?"
    r" *(?P<zone>[-+]\d\d(?::?\d\d)?)? *(?:Z|UTC|GMT)?$",
    re.IGNORECASE,
)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y")


class DateOrder(Enum):
    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


def parse_number(text: str, decimal_comma: bool) -> Decimal:
    """`decimal_comma` says that 1,5 may be a number, as in files that do not divide by commas."""
    plain = text.replace("\u2212", "-")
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
    if _NUMBER.fullmatch(text.replace(",", ".")) or _GROUPED.fullmatch(text):
        return float(parse_number(text, decimal_comma))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _spelt_otherwise(text, order)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _spelt_otherwise(text: str, order: DateOrder | None) -> datetime:
    clock = _CLOCK.search(text[:80])
    date = _iso_date(text[: clock.start()] if clock else text, order)
    try:
        return datetime.fromisoformat(f"{date}T{_iso_clock(clock)}" if clock else date)
    except ValueError:
        expected = "seconds, or a date such as 2024-03-31 14:05:00"
        raise ValueError(f"expected {expected}, found {text[:40]!r}") from None


def _iso_date(text: str, order: DateOrder | None) -> str:
    """Empty if the text is no date."""
    if found := _YEAR_FIRST.fullmatch(text):
        return f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}"
    if found := _YEAR_LAST.fullmatch(text):
        day, _, month, year = found.groups()
        if order is None and int(day) != int(month):
            raise ValueError(
                f"{text!r} may have the day or the month first; write it as YYYY-MM-DD"
            )
        if order is DateOrder.MONTH_FIRST:
            day, month = month, day
        return f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2}"
    words = re.sub(r"[-,. ]+", " ", text)
    for spelling in _NAMED_MONTHS:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date().isoformat()
    return ""


def _iso_clock(clock: re.Match[str]) -> str:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"].upper() == "PM" else 0)
    return f"{hour:02}{clock['rest']}{clock['zone'] or ''}"
