# what: train has run for 9 of its 10 hours on 4 GPUs when urgent arrives and preempts it. It has no checkpoint, so it
#   loses 36 GPU-hours and starts over. With a checkpoint every 2 hours it loses 4.
# source: docs/simulate.md: preempted work repeats all that it did since its last checkpoint.
# command: simulate {} -o json
# check: abs(doc["summary"]["lostGpuHours"] - 36) < 0.1
# command: simulate {} --checkpoint 2h -o json
# check: abs(doc["summary"]["lostGpuHours"] - 4) < 0.1
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: plain}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: otter}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - {coveredResources: [nvidia.com/gpu], flavors: [{name: plain, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main, namespace: lab}
spec: {clusterQueue: otter}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: train
  namespace: lab
  creationTimestamp: "2026-03-02T00:00:00Z"
  annotations: {apportion.dev/run-time: 10h}
spec:
  queueName: main
  podSets:
  - name: main
    count: 1
    template: {spec: {containers: [{name: app, image: "app:1", resources: {limits: {nvidia.com/gpu: 4}}}]}}
status:
  admission: {clusterQueue: otter, podSetAssignments: [{name: main, count: 1, flavors: {nvidia.com/gpu: plain}}]}
  conditions:
  - {type: QuotaReserved, status: "True", lastTransitionTime: "2026-03-02T00:00:00Z"}
  - {type: Admitted, status: "True", lastTransitionTime: "2026-03-02T00:00:00Z"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: urgent
  namespace: lab
  creationTimestamp: "2026-03-02T09:00:00Z"
  annotations: {apportion.dev/run-time: 1h}
spec:
  queueName: main
  priority: 90
  podSets:
  - name: main
    count: 1
    template: {spec: {containers: [{name: app, image: "app:1", resources: {limits: {nvidia.com/gpu: 4}}}]}}
