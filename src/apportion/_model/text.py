"""Escaping and plurals for messages."""


def printable(text: str) -> str:
    """The text with control and other invisible characters spelt out as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
