"""What a trace holds. Its jobs become manifests, so that they are read as any others are."""

from typing import Literal

import msgspec
from msgspec import Struct, field

from apportion._files import Document
from apportion._files.schema import Raw
from apportion._manifests.annotations import GPU_FRACTION
from apportion._manifests.kueue.topology import write_request
from apportion._manifests.objects import KUEUE
from apportion._model.errors import InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.text import counted
from apportion._model.workloads import TopologyRequest

KUEUE_API = f"{KUEUE}/v1beta2"
MOST_JOBS = 5_000_000


class JobTemplate(Struct, frozen=True, cache_hash=True, gc=False):
    """The fields that many jobs of a trace have in common."""

    requests: tuple[tuple[str, str], ...]  # of each pod: (resource, quantity)
    pods: int = 1
    priority: int = 0
    namespace: str = ""
    queue: str = ""
    queue_hints: tuple[str, ...] = ()  # classes of work, for which no queue need exist
    gpu_share: int = 0  # thousandths
    gpu_types: tuple[str, ...] = ()
    topology: TopologyRequest | None = None
    kind: Literal["Job", "Workload"] = "Job"

    def manifest(self, name: str, namespace: str, queue: str, node_terms: list[Raw]) -> Raw:
        """`node_terms` select the nodes that have its GPU types."""
        template = self._pod_template(node_terms)
        metadata: Raw = {"name": name, "namespace": namespace}
        if self.kind == "Workload":
            pod_set = {"name": "main", "count": self.pods, "template": template}
            if self.topology:
                pod_set["topologyRequest"] = write_request(self.topology)
            spec = {"queueName": queue, "priority": self.priority, "podSets": [pod_set]}
            return {"apiVersion": KUEUE_API, "kind": "Workload", "metadata": metadata, "spec": spec}
        if queue:
            metadata["labels"] = {f"{KUEUE}/queue-name": queue}
        job = {"parallelism": self.pods, "completions": self.pods, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}

    def _pod_template(self, node_terms: list[Raw]) -> Raw:
        container = {"name": "main", "resources": {"requests": dict(self.requests)}}
        template: Raw = {"spec": {"containers": [container], "priority": self.priority}}
        template["spec"]["preemptionPolicy"] = "Never"  # only the queues' own policies preempt
        if self.gpu_share:
            template["metadata"] = {"annotations": {GPU_FRACTION: str(self.gpu_share / WHOLE_GPU)}}
        if node_terms:
            terms = {"nodeSelectorTerms": node_terms}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            template["spec"]["affinity"] = {"nodeAffinity": required}
        return template


class RecordedTemplate(Struct, frozen=True, cache_hash=True, gc=False):
    """A Job or Workload of a dump, without what tells of its one run."""

    content: bytes  # as JSON, so that equal ones are read once
    kind: Literal["Job", "Workload"]
    namespace: str
    queue: str
    queue_hints: tuple[str, ...] = ()
    gpu_types: tuple[str, ...] = ()

    def manifest(self, name: str, namespace: str, queue: str, node_terms: list[Raw]) -> Raw:
        manifest: Raw = msgspec.json.decode(self.content)
        manifest["metadata"] |= {"name": name, "namespace": namespace}
        if self.kind == "Workload":
            manifest["spec"]["queueName"] = queue
        elif queue:
            manifest["metadata"]["labels"][f"{KUEUE}/queue-name"] = queue
        return manifest


Template = JobTemplate | RecordedTemplate


class TracedJob(Struct, frozen=True, gc=False):
    """One job of a trace, which arrives `at`. Times are in seconds."""

    name: str
    at: float
    run_time: float | None
    template: Template
    limit: float | None = None  # its declared maximum run time
    line: int = 0
    recorded_wait: float | None = None  # until it really started


class JobTrace(Struct):
    """All that was read from one trace file."""

    file: str
    jobs: list[TracedJob] = field(default_factory=list)
    objects: list[Document] = field(default_factory=list)  # the nodes and queues that it describes
    warnings: list[InputWarning] = field(default_factory=list)
    stops_at_limits: bool = True  # false if its run times show what the limits did

    def note_unfinished(self, *, never_ran: int, running: int = 0) -> None:
        """Warn of the jobs whose run time a history does not show."""
        notes = {"never ran, so left out": never_ran, "still ran, so cut short there": running}
        for message, count in notes.items():
            if count:
                self.warnings.append(InputWarning("job trace", counted(count, "job"), message))

    def add_object(self, api: str, kind: str, metadata: Raw, line: int = 0, **body: Raw) -> None:
        value = {"apiVersion": api, "kind": kind, "metadata": metadata, **body}
        self.objects.append(Document(value, self.file, line))

    def add_node(self, name: str, labels: Raw, allocatable: Raw, line: int = 0) -> None:
        status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}
        self.add_object("v1", "Node", {"name": name, "labels": labels}, line, status=status)
