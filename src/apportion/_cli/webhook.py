"""`apportion webhook`."""

from typing import Annotated

from apportion._cli.controller import KueueConfig, KueueNamespace, namespace_name
from apportion._cli.options import Context, Kubeconfig, option


def webhook(
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    namespace: Annotated[
        str, option("NAME", "Where its Service and Secret are.", callback=namespace_name)
    ] = "apportion-system",
    kueue_config: KueueConfig = None,
    kueue_namespace: KueueNamespace = "kueue-system",
    listen: Annotated[
        str, option("HOST:PORT", "For HTTPS. Its Service must have the same port.")
    ] = "127.0.0.1:9443",
) -> None:
    """Stop new jobs until they are admitted, in place of Kueue's webhooks."""
    from apportion._controller.webhook.server import run
    from apportion._controller.webhook.settings import WebhookSettings
    from apportion._proxy.settings import Listener

    listener = Listener.parse(listen, "--listen")
    settings = WebhookSettings(
        kubeconfig=kubeconfig,
        context=context,
        namespace=namespace,
        kueue_config=kueue_config,
        kueue_namespace=kueue_namespace,
        listen=(listener.host, listener.port),
    )
    run(settings)
