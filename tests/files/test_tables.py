from datetime import UTC, datetime
from decimal import Decimal

import pytest

from apportion._files import read_text
from apportion._files.tables import parse_table
from apportion._model.errors import InputError

LAYOUTS = {"requests": ("TIMESTAMP", "ContextTokens"), "jobs": ("name", "cpu")}
CLEAN = "TIMESTAMP,ContextTokens\n2023-11-16 18:17:03,4808\n2023-12-01 09:05:00,12\n"
TIMES = [
    datetime(2023, 11, 16, 18, 17, 3, tzinfo=UTC).timestamp(),
    datetime(2023, 12, 1, 9, 5, tzinfo=UTC).timestamp(),
]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars and spaces": CLEAN.replace(",", " | "),
    "CR": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("TIMESTAMP,ContextTokens", "Time stamp,context_tokens"),
    "title rows": f'sep=,\n"Requests, by time",\n\n{CLEAN}',
    "title with a stray quote": f'"Prod" requests\n{CLEAN}',
    "blank rows": CLEAN.replace("\n", "\n\n,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "header repeated": CLEAN.replace("4808\n", "4808\nTIMESTAMP,ContextTokens\n"),
    "grouped digits": CLEAN.replace("4808", '"4,808"'),
    "whole floats": CLEAN.replace("4808", "4.808e3").replace(",12", ",12.0"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "BOM": CLEAN.encode("utf-8-sig"),
}


def column(*cells, separator=";"):
    rows = "".join(f'"{cell}"{separator}1\n' for cell in cells)
    return parse_table(f"name{separator}cpu\n{rows}", LAYOUTS, "t.csv")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows(saved, form):
    table = parse_table(read_text(saved(FORMS[form])), LAYOUTS)
    assert table.layout == "requests"
    assert table.times("TIMESTAMP") == TIMES
    assert [row.integer("ContextTokens") for row in table] == [4808, 12]


@pytest.mark.parametrize(
    "cells",
    [
        ("2023-11-16T18:17:03Z", "2023-12-01T10:05:00+01:00"),
        ("2023/11/16 18:17:03", "2023/12/1 9:05"),
        ("11/16/2023 6:17:03 PM", "12/1/2023 9:05 am"),
        ("16/11/2023 18:17:03", "01/12/2023 09:05:00"),
        ("16.11.23 18:17:03", "1.12.23 09:05"),
        ("16 Nov 2023 18:17:03", "December 1, 2023 9:05 AM"),
        ("Thu, 16 Nov 2023 18:17:03 GMT", "01-Dec-23 09:05:00 +0000"),
        ("2023-11-16 18:17:03.0000000", "2023-12-01 09:05:00 UTC"),
        ("2023/11/16 19:17:03 +0100 UTC", "Fri Dec 1 2023 10:05:00 GMT+0100"),
        ("16/11/2023 18:17:03 PM", "2023/12/01 09:05"),
        ("1700158623", "1701421500,0"),
    ],
)
def test_dates_may_be_spelt_in_many_ways(cells):
    assert column(*cells).times("name") == TIMES


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("1,5", "1.5"), ("1.234,5", "1234.5"), ("1 234 567", "1234567"), ("\u22122", "-2")],
)
def test_numbers_may_be_spelt_as_in_other_countries(cell, expected):
    assert [row.number("name") for row in column(cell)] == [Decimal(expected)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/2024"], "t.csv:2: column name: .*day or the month first"),
        (["13/02/2024", "02/13/2024"], "t.csv:3: .*another order than on line 2"),
        (["2024-02-30"], "expected seconds, or a date"),
        (["2024/13/02"], "expected seconds, or a date"),
        (["32/01/24"], "expected seconds, or a date"),
        (["01 02 2024"], "expected seconds, or a date"),
        (["10:00 01/02/2024"], "expected seconds, or a date"),
        (["Nov 2023"], "expected seconds, or a date"),
        (["16 Nov 18:17"], "expected seconds, or a date"),
        (["18:17"], "expected seconds, or a date"),
        (["16 Nov 2023 18:17 CST"], "expected seconds, or a date"),
        (["1,234"], "ambiguous; write 1234 or 1.234"),
        ([""], "the cell is empty"),
        (["nan"], "expected seconds"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_the_cause(cells, expected):
    with pytest.raises(InputError, match=expected):
        column(*cells).times("name")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,memory\na,1\n", r"expected a CSV header.*\(name, cpu\); line 1 lacks cpu"),
        ("name,cpu\na,1,5\n", ":2: the row has 3 cells"),
        ('name,cpu\na,1\n"b,2\n', ":3: invalid CSV.*truncated"),
        ("name,cpu\na,1\nb\n", ":3: column cpu: .*missing"),
        ("name,cpu,CPU\na,1,2\n", ":1: column cpu: two columns"),
        ("name,cpu\na,1.5\n", ":2: column cpu: expected a whole number"),
        ("name,cpu\na,1e999999999\n", ":2: column cpu: expected a number"),
        ("name;cpu\na;4.000\n", ":2: column cpu: '4.000' is ambiguous"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(text, expected):
    with pytest.raises(InputError, match=expected):
        [row.integer("cpu") for row in parse_table(text, LAYOUTS, "t.csv")]


def test_an_empty_cell_or_absent_column_gives_the_default():
    (row,) = parse_table("name,cpu\na,\n", LAYOUTS)
    assert (row.integer("cpu", 0), row.integer("gpus", 7), row.text("gpus")) == (0, 7, "")
