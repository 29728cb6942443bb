import pytest

from apportion._model.durations import GO_SYNTAX, format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds", "shown"),
    [
        ("0", 0, "0 s"),
        ("250ms", 0.25, "250 ms"),
        ("90", 90, "90 s"),
        ("1h 30m", 5400, "1.5 h"),
        ("00:10:00", 600, "10 min"),
        ("2-12:00:00", 216_000, "2.5 d"),
        ("20w", 12_096_000, "140 d"),
    ],
)
def test_durations_are_read_and_shown(text, seconds, shown):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, shown)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1h30m", 5400), (".5h", 1800), ("1m500ms", 60.5), ("2µs", 2e-6)],
)
def test_go_durations_are_read(text, seconds):
    assert parse_duration(text, GO_SYNTAX) == seconds


@pytest.mark.parametrize("text", ["", "2d", "1h 30m", "00:10:00", "-1s", "h", "1h30"])
def test_other_forms_are_refused_where_go_would_read_the_text(text):
    with pytest.raises(ValueError, match="such as 1h30m, got"):
        parse_duration(text, GO_SYNTAX)


def test_a_simulations_durations_are_bounded():
    with pytest.raises(ValueError, match="too long"):
        parse_duration("999999w")
