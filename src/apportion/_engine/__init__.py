"""The fleet's state and the stages joined. `plan`, `simulate` and the controller all drive this."""

from apportion._engine.engine import Engine
from apportion._engine.options import Options

__all__ = ["Engine", "Options"]
