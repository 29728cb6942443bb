"""The kinds that are read. Those of jobs are named here only if a rule needs them."""

from apportion._manifests.objects import KUEUE

CONFIG_MAP = ("", "ConfigMap")
CUSTOM_RESOURCE_DEFINITION = ("apiextensions.k8s.io", "CustomResourceDefinition")
DAEMON_SET = ("apps", "DaemonSet")
DISRUPTION_BUDGET = ("policy", "PodDisruptionBudget")
EVENT = ("", "Event")
LIMIT_RANGE = ("", "LimitRange")
NAMESPACE = ("", "Namespace")
NODE = ("", "Node")
POD = ("", "Pod")
REPLICATION_CONTROLLER = ("", "ReplicationController")
SERVICE = ("", "Service")
RESOURCE_QUOTA = ("", "ResourceQuota")
VOLUME = ("", "PersistentVolume")
VOLUME_CLAIM = ("", "PersistentVolumeClaim")
PRIORITY_CLASS = ("scheduling.k8s.io", "PriorityClass")
RUNTIME_CLASS = ("node.k8s.io", "RuntimeClass")
SCHEDULER_CONFIGURATION = ("kubescheduler.config.k8s.io", "KubeSchedulerConfiguration")
TRAINING_RUNTIME = ("trainer.kubeflow.org", "TrainingRuntime")
CLUSTER_TRAINING_RUNTIME = ("trainer.kubeflow.org", "ClusterTrainingRuntime")

CSI_DRIVER = ("storage.k8s.io", "CSIDriver")
CSI_NODE = ("storage.k8s.io", "CSINode")
STORAGE_CAPACITY = ("storage.k8s.io", "CSIStorageCapacity")
STORAGE_CLASS = ("storage.k8s.io", "StorageClass")
DEVICE_CLASS = ("resource.k8s.io", "DeviceClass")
DEVICE_TAINT_RULE = ("resource.k8s.io", "DeviceTaintRule")
RESOURCE_SLICE = ("resource.k8s.io", "ResourceSlice")
RESOURCE_CLAIM = ("resource.k8s.io", "ResourceClaim")
CLAIM_TEMPLATE = ("resource.k8s.io", "ResourceClaimTemplate")
DRA = (DEVICE_CLASS, DEVICE_TAINT_RULE, RESOURCE_SLICE, RESOURCE_CLAIM, CLAIM_TEMPLATE)
SCALED_OBJECT = ("keda.sh", "ScaledObject")
AUTOSCALERS = (
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("autoscaling.karmada.io", "FederatedHPA"),
    SCALED_OBJECT,
)
POD_GROUPS = (  # of Volcano, scheduler-plugins, KAI Scheduler, and scheduler-plugins before 0.25
    ("scheduling.volcano.sh", "PodGroup"),
    ("scheduling.x-k8s.io", "PodGroup"),
    ("scheduling.run.ai", "PodGroup"),
    ("scheduling.sigs.k8s.io", "PodGroup"),
)

CRON_JOB = ("batch", "CronJob")
JOB = ("batch", "Job")
DEPLOYMENT = ("apps", "Deployment")
REPLICA_SET = ("apps", "ReplicaSet")
STATEFUL_SET = ("apps", "StatefulSet")

ADMISSION_CHECK = (KUEUE, "AdmissionCheck")
CLUSTER_QUEUE = (KUEUE, "ClusterQueue")
COHORT = (KUEUE, "Cohort")
CONFIGURATION = (f"config.{KUEUE}", "Configuration")
FLAVOR = (KUEUE, "ResourceFlavor")
LOCAL_QUEUE = (KUEUE, "LocalQueue")
MULTIKUEUE_CLUSTER = (KUEUE, "MultiKueueCluster")
MULTIKUEUE_CONFIG = (KUEUE, "MultiKueueConfig")
PENDING_WORKLOADS = (f"visibility.{KUEUE}", "PendingWorkloadsSummary")
TOPOLOGY = (KUEUE, "Topology")
WORKLOAD = (KUEUE, "Workload")
WORKLOAD_PRIORITY_CLASS = (KUEUE, "WorkloadPriorityClass")

CLUSTER = ("cluster.karmada.io", "Cluster")
POLICIES = (
    ("policy.karmada.io", "PropagationPolicy"),
    ("policy.karmada.io", "ClusterPropagationPolicy"),
)
OVERRIDE_POLICIES = (
    ("policy.karmada.io", "ClusterOverridePolicy"),
    ("policy.karmada.io", "OverridePolicy"),
)
FEDERATED_QUOTA = ("policy.karmada.io", "FederatedResourceQuota")
TAINT_POLICY = ("policy.karmada.io", "ClusterTaintPolicy")
REBALANCER = ("apps.karmada.io", "WorkloadRebalancer")
BINDINGS = (("work.karmada.io", "ResourceBinding"), ("work.karmada.io", "ClusterResourceBinding"))
INTERPRETER_WEBHOOKS = ("config.karmada.io", "ResourceInterpreterWebhookConfiguration")
INTERPRETERS = (("config.karmada.io", "ResourceInterpreterCustomization"), INTERPRETER_WEBHOOKS)

SNAPSHOT_RECORD = ("apportion.dev", "SnapshotRecord")  # made by the reader of files

# What changes how other objects are read. ConfigMaps are left out: only Kueue's own is one.
ENVIRONMENT = (
    *(CONFIGURATION, NAMESPACE, LOCAL_QUEUE, LIMIT_RANGE, RUNTIME_CLASS, VOLUME, VOLUME_CLAIM),
    *(PRIORITY_CLASS, WORKLOAD_PRIORITY_CLASS, TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME),
    *(RESOURCE_QUOTA, STORAGE_CLASS, STORAGE_CAPACITY, CSI_DRIVER, CSI_NODE),
    *AUTOSCALERS,
    *POD_GROUPS,
    *DRA,
)
QUEUE_SETTINGS = (TOPOLOGY, FLAVOR, ADMISSION_CHECK, COHORT, CLUSTER_QUEUE, LOCAL_QUEUE)
NAMELESS = (CONFIGURATION, SCHEDULER_CONFIGURATION)  # files of a program, with no metadata
READ = frozenset(
    (*ENVIRONMENT, *QUEUE_SETTINGS, NODE, POD, WORKLOAD, CLUSTER, *POLICIES, *BINDINGS)
).union(
    INTERPRETERS,
    OVERRIDE_POLICIES,
    [REBALANCER, TAINT_POLICY, FEDERATED_QUOTA],
    [MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG],
    NAMELESS,
)
