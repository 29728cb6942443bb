"""The records of a log in CSV or JSON Lines, read by the names of their fields."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, Self

from apportion._files.cells import parse_time
from apportion._files.json_reader import parse_json
from apportion._files.schema import likely
from apportion._files.tables import CsvRow, Table, parse_table
from apportion._model.errors import InputError

_MAX_SECONDS = 10**15
_NUMBER = re.compile(r"[-+]?[0-9.,]+(?:[eE][-+]?[0-9]+)?")


class LogRecord:
    """A field that is absent, or whose name is empty, gives the default."""

    def text(self, name: str) -> str:
        raise NotImplementedError

    def count(self, name: str, default: int | None, least: int, most: int) -> int:
        raise NotImplementedError

    def items(self, name: str) -> Sequence[int | str]:
        raise NotImplementedError

    def error(self, name: str, problem: str) -> InputError:
        raise NotImplementedError

    @classmethod
    def times(cls, records: Sequence[Self], name: str, per_second: int) -> list[float]:
        """The seconds of all the log's records, from a date or from a number of units."""
        times = []
        for record, time in zip(records, cls._times(records, name), strict=True):
            seconds = time / per_second if _NUMBER.fullmatch(record.text(name)) else time
            if not abs(seconds) <= _MAX_SECONDS:
                raise record.error(name, "is too large to be a time")
            times.append(seconds)
        return times

    @classmethod
    def _times(cls, records: Sequence[Self], name: str) -> list[float]:
        raise NotImplementedError


class _CsvRecord(LogRecord):
    def __init__(self, table: Table, row: CsvRow) -> None:
        self.table, self._row = table, row

    def text(self, name: str) -> str:
        return self._row.text(name) if name else ""

    def count(self, name: str, default: int | None, least: int, most: int) -> int:
        if not name and default is not None:
            return default
        return self._row.count(name, default, least=least, most=most)

    def items(self, name: str) -> Sequence[int | str]:
        return re.findall(r"[^][\s,;|\"']+", self.text(name))

    def error(self, name: str, problem: str) -> InputError:
        return self._row.error(name, problem)

    @classmethod
    def _times(cls, records: Sequence[Self], name: str) -> list[float]:
        return records[0].table.times(name)


class _JsonRecord(LogRecord):
    def __init__(self, number: int, value: object) -> None:
        self._number, self._value = number, value

    def get(self, name: str) -> Any:
        """A name with dots is a key if there is such a key, and otherwise a path."""
        value = self._value
        if isinstance(value, dict) and name and name in value:
            return value[name]
        for step in name.split("."):
            value = value.get(step) if isinstance(value, dict) and step else None
        return value

    def text(self, name: str) -> str:
        value = self.get(name)
        return "" if value is None else value if isinstance(value, str) else json.dumps(value)

    def count(self, name: str, default: int | None, least: int, most: int) -> int:
        value = self.get(name)
        if value is None and default is not None:
            return default
        if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
            value = int(value)
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            expected = f"expected a whole number from {least:,} to {most:,}"
            found = (
                f"missing; {expected}"
                if value is None
                else f"{expected}, got {self.text(name)[:40]}"
            )
            raise self.error(name, found)
        return int(value)

    def items(self, name: str) -> Sequence[int | str]:
        value = self.get(name) or []
        if not (isinstance(value, list) and set(map(type, value)) <= {int, str}):
            raise self.error(name, "expected a list of whole numbers or of texts")
        return value

    def error(self, name: str, problem: str) -> InputError:
        return InputError(problem, subject=f"request {self._number}", field=name)

    @classmethod
    def _times(cls, records: Sequence[Self], name: str) -> list[float]:
        return [record.time(name) for record in records]

    def time(self, name: str) -> float:
        if not (text := self.text(name)):
            raise self.error(name, "missing; expected a number or a date")
        try:
            time = parse_time(text, None, decimal_comma=False)
        except ValueError as error:
            raise self.error(name, str(error)) from None
        if time < 0:
            raise self.error(name, f"expected a number from 0 up, or a date, got {text[:40]}")
        return time


def csv_records(text: str, columns: Collection[str]) -> Sequence[LogRecord]:
    table = parse_table(text, {"requests": list(columns)})
    return [_CsvRecord(table, row) for row in table]


def json_records(text: str, names: Collection[str]) -> Sequence[LogRecord]:
    """Each of the names has to be in some record, so that a misspelt one is noticed."""
    values = parse_json(text.encode(errors="replace"))
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    records = [_JsonRecord(number, value) for number, value in enumerate(values, 1)]
    for name in names:
        if records and all(record.get(name) is None for record in records):
            keys = values[0] if isinstance(values[0], dict) else ()
            raise records[0].error(name, f"missing, as in every request{likely(name, keys)}")
    return records
