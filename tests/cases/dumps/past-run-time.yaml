# what: A Workload has used 3,000 of its 3,600 seconds before an eviction. It needs 30 minutes, and is stopped after 600 seconds.
# source: Kueue ff69552e, apis/kueue/v1beta2/workload_types.go and pkg/controller/core/workload_controller.go (reconcileMaxExecutionTime)
# command: simulate {} -o json
# check: doc["summary"]["finished"] == 0
# check: abs(doc["summary"]["seconds"] - 600) <= 2
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: plain}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: otter}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu]
    flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: otter, namespace: lab}
spec: {clusterQueue: otter}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: resumed, namespace: lab, creationTimestamp: "2026-05-04T09:00:00Z", annotations: {apportion.dev/run-time: 30m}}
spec:
  queueName: otter
  priority: 0
  maximumExecutionTimeSeconds: 3600
  podSets: [{name: main, count: 1, template: {spec: {containers: [{name: main, image: app, resources: {requests: {cpu: 4}}}]}}}]
status:
  accumulatedPastExecutionTimeSeconds: 3000
