"""What a trace holds. Its jobs become manifests, so that they are read as any others are."""

from typing import Literal

from msgspec import Struct, field

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._manifests.annotations import GPU_FRACTION
from apportion._manifests.objects import KUEUE
from apportion._model.errors import InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.workloads import TopologyRequest

GPU_MODEL = "alibabacloud.com/gpu-card-model"
KUEUE_API = f"{KUEUE}/v1beta2"
MOST_JOBS = 5_000_000


class JobTemplate(Struct, frozen=True, cache_hash=True, gc=False):
    """The fields that many jobs of a trace have in common."""

    requests: tuple[tuple[str, str], ...]  # of each pod: (resource, quantity)
    pods: int = 1
    priority: int = 0
    namespace: str = ""
    queue: str = ""
    queue_is_hint: bool = False  # `queue` is a class of work, and no such queue need exist
    gpu_share: int = 0  # thousandths
    gpu_models: tuple[str, ...] = ()
    topology: TopologyRequest | None = None
    kind: Literal["Job", "Workload"] = "Job"

    def manifest(self, name: str, namespace: str, queue: str) -> Raw:
        metadata: Raw = {"name": name, "namespace": namespace}
        if self.kind == "Workload":
            pod_set = {"name": "main", "count": self.pods, "template": self._pod_template()}
            if self.topology:
                pod_set["topologyRequest"] = {self.topology.mode: self.topology.level or True}
            spec = {"queueName": queue, "priority": self.priority, "podSets": [pod_set]}
            return {"apiVersion": KUEUE_API, "kind": "Workload", "metadata": metadata, "spec": spec}
        if queue:
            metadata["labels"] = {f"{KUEUE}/queue-name": queue}
        job = {"parallelism": self.pods, "completions": self.pods, "template": self._pod_template()}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}

    def _pod_template(self) -> Raw:
        container = {"name": "main", "resources": {"requests": dict(self.requests)}}
        template: Raw = {"spec": {"containers": [container], "priority": self.priority}}
        template["spec"]["preemptionPolicy"] = "Never"  # only the queues' own policies preempt
        if self.gpu_share:
            template["metadata"] = {"annotations": {GPU_FRACTION: str(self.gpu_share / WHOLE_GPU)}}
        if self.gpu_models:
            accepted = {"key": GPU_MODEL, "operator": "In", "values": list(self.gpu_models)}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [accepted]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            template["spec"]["affinity"] = {"nodeAffinity": required}
        return template


class TracedJob(Struct, frozen=True, gc=False):
    """One job of a trace, which arrives `at`. Times are in seconds."""

    name: str
    at: float
    run_time: float | None
    template: JobTemplate
    limit: float | None = None  # its declared maximum run time
    line: int = 0


class JobTrace(Struct):
    """All that was read from one trace file."""

    file: str
    jobs: list[TracedJob] = field(default_factory=list)
    objects: list[Document] = field(default_factory=list)  # the nodes and queues that it describes
    warnings: list[InputWarning] = field(default_factory=list)

    def add_object(self, api: str, kind: str, metadata: Raw, line: int = 0, **body: Raw) -> None:
        value = {"apiVersion": api, "kind": kind, "metadata": metadata, **body}
        self.objects.append(Document(value, self.file, line))

    def add_node(self, name: str, labels: Raw, allocatable: Raw, line: int = 0) -> None:
        status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
        self.add_object("v1", "Node", {"name": name, "labels": labels}, line, status=status)
