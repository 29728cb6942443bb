"""The options that name a user's own functions."""

from typing import Annotated

from apportion._cli.options import option

NodeScorer = Annotated[
    str | None, option("MODULE:FUNCTION", "Your own function that scores nodes for a pod.")
]
ClusterRanker = Annotated[
    str | None, option("MODULE:FUNCTION", "Your own function that ranks clusters for a job.")
]
