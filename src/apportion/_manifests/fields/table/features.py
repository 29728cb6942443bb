"""What is not modelled. One that reaches no work of its own has the stage `none`."""

from apportion._manifests.fields.entries import Feature

# Kueue
ALLOWED_FLAVORS = Feature("allowed flavors", "every flavor is tried", "admit")
BLOCK_ADMISSION = Feature("blockAdmission", "admission does not wait for pods", "unready")
BLOCKED = Feature(BLOCK_ADMISSION.name, BLOCK_ADMISSION.guess, "admit")
CONCURRENT_ADMISSION = Feature(
    "concurrent admission", "work stays on the flavor that it is given", "admit"
)
GATE = Feature("feature gates", "Kueue's default applies", "admit")
PREEMPTION_GATE = Feature(GATE.name, GATE.guess, "order")
TOPOLOGY_GATE = Feature(GATE.name, GATE.guess, "topology")
NODE_REPLACEMENT = Feature("node-to-replace", "the topology assignment is kept", "")
POD_OPTIONS = Feature("podOptions", "Pods are queued whatever its selectors say", "admit")

# Karmada
POLICY_PREEMPTION = Feature("policy preemption", "claimed work keeps its policy", "claimed")
WORKLOAD_AFFINITY = Feature("workload affinity", "other work does not narrow its clusters", "place")

# Kubernetes
DEVICE_CAPACITY = Feature("quota by device capacity", "work that claims such devices waits", "none")
INLINE_DISKS = Feature("inline disk volumes", "the volume is ignored when nodes are chosen", "pack")
NAMESPACE_DEFAULTS = Feature(
    "a namespace's node selector and tolerations", "its pods do not get them", "pack"
)
POD_GROUPS = Feature("Kubernetes' own pod groups", "its pods are placed one by one", "pack")
