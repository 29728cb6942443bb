"""`apportion schema`."""

from importlib.resources import files

from apportion._cli import console


def schema() -> None:
    """Print the JSON Schema of the plan document."""
    console.show(files("apportion._report").joinpath("plan.schema.json").read_text("utf-8"))
