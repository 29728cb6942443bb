"""Settings whose effect depends on a Configuration that the input lacks."""

from collections.abc import Iterator

from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._model.errors import InputWarning

_MODE = "spec.admissionScope.admissionMode"


def check_combinations(env: Environment) -> Iterator[InputWarning]:
    if env.configuration.settings.admission_fair_sharing:
        return
    for obj in env.cluster_objects.of(kinds.CLUSTER_QUEUE):
        if obj.at(_MODE) != "UsageBasedAdmissionFairSharing":
            continue
        if env.configured_by:
            yield obj.warning(_MODE, "ignored, since Kueue's admissionFairSharing is not on")
        else:
            message = "it takes effect only by Kueue's Configuration, which is not in the input"
            get = "configmaps -n kueue-system"
            yield obj.undecided(_MODE, message, cause="not-dumped", stage="order", get=get)
