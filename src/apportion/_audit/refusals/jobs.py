"""What Kueue refuses in a job or Workload. The join has checked the jobs that can be read."""

import re

from apportion._audit.refusals.syntax import Refusals
from apportion._files.schema import Raw
from apportion._manifests.kueue import names
from apportion._manifests.objects import Object
from apportion._model.quantities import PODS


def job(obj: Object) -> Refusals:
    """The numbers for which the reader of jobs would stop."""
    labels, annotations = obj.meta.labels, obj.meta.annotations
    for part, values, name in (
        ("labels", labels, names.MAX_RUN_TIME),
        ("annotations", annotations, names.MIN_PARALLELISM),
    ):
        if (
            names.QUEUE in labels
            and name in values
            and not re.fullmatch("0*[1-9][0-9]*", values[name])
        ):
            yield f"metadata.{part}.{name}", "is not a whole number above 0", "correct or remove it"


def workload(obj: Object) -> Refusals:
    for index in range(len(obj.get(list[Raw], "spec.podSets", list[Raw]()))):
        field = f"spec.podSets[{index}].template.spec.containers"
        for place, container in enumerate(obj.get(list[Raw], field, list[Raw]())):
            resources = container.get("resources")
            requests = resources.get("requests") if isinstance(resources, dict) else None
            for name, amount in requests.items() if isinstance(requests, dict) else ():
                where = f"{field}[{place}].resources.requests.{name}"
                if name == PODS:
                    yield where, "Kueue counts the pods itself", "remove the request"
                elif str(amount).startswith("-"):
                    yield where, "is negative", "use 0 or more"
