"""When `waitForPodsReady` applies, and with which values."""

import pytest

from apportion._files import Document
from apportion._manifests.kueue.configuration import Configuration, read_configuration
from apportion._manifests.objects import Object
from apportion._model.queues import PodsReady

KUEUES_DEFAULTS = PodsReady(1800, 1800, False, True, None, 60, 3600)


def test_it_is_on_without_any_configuration():
    assert Configuration().settings.pods_ready == KUEUES_DEFAULTS


@pytest.mark.parametrize(
    ("version", "body", "expected"),
    [
        ("v1beta2", {}, KUEUES_DEFAULTS),
        ("v1beta2", {"waitForPodsReady": {"timeout": "0s"}}, KUEUES_DEFAULTS),
        ("v1beta2", {"waitForPodsReady": {"timeout": "1m"}}, PodsReady(60, 60)),
        ("v1beta2", {"waitForPodsReady": {"recoveryTimeout": "0s"}}, PodsReady(1800, 0)),
        ("v1beta2", {"featureGates": {"DisableWaitForPodsReady": False}}, KUEUES_DEFAULTS),
        ("v1beta2", {"featureGates": {"DisableWaitForPodsReady": True}}, None),
        ("v1beta1", {}, None),
        ("v1beta1", {"waitForPodsReady": {"timeout": "1m"}}, None),
        (
            "v1beta1",
            {"waitForPodsReady": {"enable": True, "blockAdmission": False}},
            PodsReady(300, 300),
        ),
    ],
)
def test_it_is_read_as_kueue_reads_it(version, body, expected):
    raw = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **body}
    warnings = []
    assert read_configuration(Object.of(Document(raw)), warnings).settings.pods_ready == expected
    assert not warnings
