"""What a controller is told when it starts."""

from pathlib import Path

from msgspec import Struct


class ControllerSettings(Struct, frozen=True, kw_only=True):
    kubeconfig: Path | None = None
    context: str = ""
    stages: tuple[str, ...] | None = None  # None runs those whose CRDs the cluster has
    atomic: bool = False
    dry_run: bool = False
    kueue_config: Path | None = None
    kueue_namespace: str
    karmada_namespace: str
    listen: tuple[str, int] | None = None
