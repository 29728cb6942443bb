"""What a webhook is told when it starts, and the names that deploy/webhook.yaml gives its parts."""

from pathlib import Path

from msgspec import Struct

SERVICE = SECRET = "apportion-webhook"
CONTROLLER_ACCOUNT = "apportion"
# Mutating webhooks are called in the order of these names. Ours should see what others have added.
CONFIGURATION = "webhook.apportion.dev"


class WebhookSettings(Struct, frozen=True, kw_only=True):
    kubeconfig: Path | None
    context: str
    namespace: str
    kueue_config: Path | None
    kueue_namespace: str
    listen: tuple[str, int]

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{SERVICE}.{self.namespace}.svc"
