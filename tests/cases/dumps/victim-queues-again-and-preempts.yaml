# what: urgent preempts tune. Kueue queues tune again, and tune then preempts sweep on the other flavor, as simulate
#   shows. A review of the change must name sweep. The main sections of the plan document leave tune stopped.
# source: Kueue puts an evicted Workload back in its queue.
# command: plan {} --with with/victim-queues-again-and-preempts.yaml -o json
# check: doc["workloads"]["lab/urgent"]["state"] == "admitted" and doc["workloads"]["lab/tune"]["state"] == "preempted"
# command: diff {} --with with/victim-queues-again-and-preempts.yaml
# check: "lab/sweep" in out + err
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: owned}, spec: {nodeLabels: {tier: owned}}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: rented}, spec: {nodeLabels: {tier: rented}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: otter}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - {name: owned, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}
    - {name: rented, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: lab}
spec: {clusterQueue: otter}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: tune, namespace: lab, creationTimestamp: "2026-03-02T08:00:00Z"}
spec:
  queueName: main
  priority: 50
  podSets:
  - name: main
    count: 1
    template: {spec: {containers: [{name: app, image: "app:1", resources: {limits: {nvidia.com/gpu: 4}}}]}}
status:
  admission: {clusterQueue: otter, podSetAssignments: [{name: main, count: 1, flavors: {nvidia.com/gpu: owned}}]}
  conditions:
  - {type: QuotaReserved, status: "True", lastTransitionTime: "2026-03-02T08:00:00Z"}
  - {type: Admitted, status: "True", lastTransitionTime: "2026-03-02T08:00:00Z"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: sweep, namespace: lab, creationTimestamp: "2026-03-02T08:00:00Z"}
spec:
  queueName: main
  priority: 10
  podSets:
  - name: main
    count: 1
    template: {spec: {containers: [{name: app, image: "app:1", resources: {limits: {nvidia.com/gpu: 4}}}]}}
status:
  admission: {clusterQueue: otter, podSetAssignments: [{name: main, count: 1, flavors: {nvidia.com/gpu: rented}}]}
  conditions:
  - {type: QuotaReserved, status: "True", lastTransitionTime: "2026-03-02T08:00:00Z"}
  - {type: Admitted, status: "True", lastTransitionTime: "2026-03-02T08:00:00Z"}
