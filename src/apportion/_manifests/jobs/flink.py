"""A FlinkDeployment's spec, and the pods that its operator starts."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import field

from apportion._files.schema import Count, Quantity, Raw, Schema, without_nulls
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import PodSetSpec, under
from apportion._manifests.objects import Object
from apportion._manifests.values import read_amount
from apportion._model.quantities import CPU, MEMORY

_SLOTS = "taskmanager.numberOfTaskSlots"
_MAIN_CONTAINER = "flink-main-container"
_MEMORY_SIZE = re.compile(r"\s*([0-9]{1,20})\s*([kmgt]?)b?\s*", re.IGNORECASE)
_MANAGER_FIELDS = ("replicas", "resource.cpu", "resource.memory", "podTemplate")
FIELDS = (
    *under("spec", "job.parallelism", "job.state", "podTemplate"),
    *under("spec.flinkConfiguration", _SLOTS, _SLOTS.replace(".", "~")),
    *under("spec.jobManager", *_MANAGER_FIELDS),
    *under("spec.taskManager", *_MANAGER_FIELDS),
)


class _Resource(Schema, frozen=True):
    cpu: Quantity | None = None
    memory: Quantity | None = None


class FlinkManager(Schema, frozen=True):
    replicas: Count | str = ""
    resource: _Resource = _Resource()
    pod_template: Any = None


class _Job(Schema, frozen=True):
    parallelism: Count | str = ""
    state: str = ""


class _TaskManagerOptions(Schema, frozen=True):
    number_of_task_slots: Count | str = ""


class _Configuration(Schema, frozen=True):
    slots: Count | str = field(default="", name=_SLOTS)
    taskmanager: _TaskManagerOptions = _TaskManagerOptions()


class FlinkSpec(Schema, frozen=True):
    job_manager: FlinkManager = FlinkManager()
    task_manager: FlinkManager = FlinkManager()
    job: _Job = _Job()
    flink_configuration: _Configuration = _Configuration()
    pod_template: Any = None

    @property
    def managers(self) -> dict[str, FlinkManager]:
        return {"jobManager": self.job_manager, "taskManager": self.task_manager}


def count_managers(obj: Object, spec: FlinkSpec, default_slots: int | None) -> tuple[int, int]:
    """The job managers and task managers. Of either there is one, unless the spec tells more."""
    jobs = _number(obj, "spec.jobManager.replicas", spec.job_manager.replicas)
    tasks = _number(obj, "spec.taskManager.replicas", spec.task_manager.replicas)
    if tasks is None:
        parallelism = _number(obj, "spec.job.parallelism", spec.job.parallelism)
        slots = _number(obj, f"spec.flinkConfiguration.{_SLOTS}", spec.flink_configuration.slots)
        slots = slots or default_slots
        tasks = -(-parallelism // slots) if slots and parallelism is not None else 1
    return 1 if jobs is None else jobs, tasks


def flink_deployment(obj: Object, _: str, env: Environment) -> Sequence[PodSetSpec]:
    spec = obj.decode(FlinkSpec, "spec")
    nested = spec.flink_configuration.taskmanager.number_of_task_slots
    slots = _number(obj, f"spec.flinkConfiguration.{_SLOTS}", nested) or 1
    counts = (0, 0) if spec.job.state == "suspended" else count_managers(obj, spec, slots)
    return [
        PodSetSpec(name.lower(), count, _template(obj, spec, name, env), f"spec.{name}.podTemplate")
        for name, count in zip(spec.managers, counts, strict=True)
    ]


def _number(obj: Object, path: str, value: int | str) -> int | None:
    """Flink's settings hold numbers as text."""
    if value == "":
        return None
    if isinstance(value, str) and not re.fullmatch(r"\s*[0-9]{1,9}\s*", value):
        raise obj.error(path, f"expected a whole number, got {value[:40]!r}")
    return int(value)


def _template(obj: Object, spec: FlinkSpec, name: str, env: Environment) -> Raw:
    """The common template under the manager's own, with its resources in the main container."""
    manager = spec.managers[name]
    merged: Raw = {}
    containers: dict[str, Raw] = {_MAIN_CONTAINER: {}}
    for path, raw in (("spec", spec.pod_template), (f"spec.{name}", manager.pod_template)):
        env.templates.read(obj, f"{path}.podTemplate", raw)  # so that an error names its own field
        template = without_nulls(raw or {})
        merged = _merged(merged, template)
        for index, each in enumerate(template.get("spec", {}).get("containers", ())):
            key = str(each.get("name", index))
            containers[key] = _merged(containers.get(key, {}), each)
    requests = _requests(obj, f"spec.{name}.resource", manager.resource)
    main = _merged(containers.pop(_MAIN_CONTAINER), {"resources": {"requests": requests}})
    added = {
        "metadata": {"labels": {"component": name.lower()}},
        "spec": {"containers": [main, *containers.values()]},
    }
    return _merged(merged, added)


def _requests(obj: Object, path: str, resource: _Resource) -> Raw:
    """To Flink, `2048m` and `2g` are both 2Gi of memory."""
    memory = resource.memory
    if size := _MEMORY_SIZE.fullmatch(str(memory)):
        memory = f"{size[1]}{size[2].upper()}i" if size[2] else size[1]
    requests = {name: q for name, q in ((CPU, resource.cpu), (MEMORY, memory)) if q is not None}
    for name, quantity in requests.items():
        read_amount(obj, f"{path}.{name}", name, quantity)
    return requests


def _merged(under: Raw, over: Raw) -> Raw:
    both = {
        name: _merged(under[name], value)
        for name, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(name), dict)
    }
    return under | over | both
