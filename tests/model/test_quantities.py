import random
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apportion._model.quantities import (
    format_amount,
    parse_amount,
    parse_quantity,
    readable_amount,
    scaled,
    total,
)

UNITS = {
    "": "1",
    **{
        unit: f"1e{power}"
        for unit, power in zip("numkMGTPE", (-9, -6, -3, *range(3, 19, 3)), strict=True)
    },
    **{f"{unit}i": str(2 ** (10 * power)) for power, unit in enumerate("KMGTPE", 1)},
    **{exponent: f"1{exponent}" for exponent in ("e3", "E3", "e-2", "e+30", "e0")},
}
resources = st.sampled_from(["cpu", "memory", "hugepages-2Mi", "nvidia.com/gpu"])
amounts = st.builds(
    lambda count, base, power: count * base**power,
    st.integers(0, 2**64),
    st.sampled_from([1000, 1024]),
    st.integers(0, 6),
)


@pytest.mark.parametrize(
    ("resource", "text", "amount", "canonical"),
    [
        ("cpu", "0.1", 100, "100m"),
        ("cpu", "2000m", 2000, "2"),
        ("cpu", "1n", 1, "1m"),
        ("cpu", "1e3", 1_000_000, "1k"),
        ("cpu", "-0", 0, "0"),
        ("memory", "1.5Gi", 3 << 29, "1536Mi"),
        ("memory", "1M", 10**6, "1M"),
        ("memory", "16G", 16 * 10**9, "15625000Ki"),
        ("memory", "1500m", 2, "2"),
        ("memory", "1E", 10**18, "976562500000000Ki"),
        ("memory", "16Ei", 2**64, "16Ei"),
        ("memory", "9007199254740993", 2**53 + 1, "9007199254740993"),
        ("nvidia.com/gpu", "1024", 1024, "1024"),
    ],
)
def test_a_quantity_has_its_exact_amount_and_canonical_form(resource, text, amount, canonical):
    assert parse_amount(resource, text) == amount
    assert format_amount(resource, amount) == canonical


@given(
    st.from_regex(r"[-+]?([0-9]{1,19}\.?[0-9]{0,19}|\.[0-9]{1,19})", fullmatch=True),
    st.sampled_from(sorted(UNITS)),
)
def test_any_number_with_any_unit_equals_the_decimal_product(number, unit):
    with localcontext(prec=100):
        assert parse_quantity(number + unit) == Fraction(Decimal(number) * Decimal(UNITS[unit]))


@given(resources, amounts)
def test_a_formatted_amount_reads_back_the_same(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@given(resources, amounts)
def test_a_readable_amount_is_exact_or_marked_and_close(resource, amount):
    text = readable_amount(resource, amount)
    shown = parse_quantity(text.removeprefix("~")) * (1000 if resource == "cpu" else 1)
    assert (shown != amount) == text.startswith("~")
    assert abs(shown - amount) * 20 <= amount


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16GB", r"did you mean 16G or 16Gi\?"),
        ("16 gib", r"did you mean 16G or 16Gi\?"),
        ("1K", r"did you mean 1k or 1Ki\?"),
        ("100 m", r"did you mean 100m\?"),
        ("2gpus", "the units are"),
        ("1e999999999", "out of range"),
        ("1e-999999999", "out of range"),
        pytest.param("9" * 100_000, "out of range", id="long"),
        pytest.param("9" * 1_000_000 + "!", "expected a quantity", id="long and wrong"),
        ("9" * 39 + "Gi", "out of range"),
        ("-1m", "zero or more"),
        *((text, "expected a quantity") for text in ("", ".", "1,5", "1_0", "٣", "nan", "1e3Gi")),
    ],
)
def test_a_bad_quantity_says_what_was_expected(text, expected):
    with pytest.raises(ValueError, match=expected):
        parse_amount("memory", text)


def test_any_text_gives_an_amount_or_a_short_explanation():
    pieces = [*"0019..+-eEimkKGB _,\n\0²٣/", "Gi", "9" * 39, "9" * 5000, "x" * 5000, " " * 5000]
    rng, accepted = random.Random(1), 0
    for _ in range(20_000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        try:
            amount = parse_amount("cpu", text)
        except ValueError as error:
            assert "quantity" in str(error), text
            assert len(str(error)) < 200, text
        else:
            accepted += 1
            assert type(amount) is int
            assert parse_amount("cpu", format_amount("cpu", amount)) == amount
    assert accepted > 500


@given(st.dictionaries(resources, amounts), st.integers(1, 5))
def test_scaling_is_repeated_addition(request, count):
    assert scaled(request, count) == total([request] * count)
    assert hash(scaled(request, 1)) == hash(total([dict(reversed(request.items()))]))
