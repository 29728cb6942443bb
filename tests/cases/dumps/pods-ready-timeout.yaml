# what: waitForPodsReady has a timeout of 5 minutes. wide gets all the quota but fits no node, and is evicted at minute 5. small then runs from minute 5 to 15.
# source: Kueue ff69552e, pkg/controller/core/workload_controller.go (reconcileNotReadyTimeout)
# command: simulate {} --until 14m -o json
# check: doc["summary"]["finished"] == 0
# command: simulate {} --until 16m -o json
# check: doc["summary"]["finished"] == 1
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job]}
waitForPodsReady: {timeout: 5m}
---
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
    flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 8}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: otter, namespace: lab}
spec: {clusterQueue: otter}
---
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: 4, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: n2}
status: {allocatable: {cpu: 4, pods: 110}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: wide, namespace: lab, creationTimestamp: "2026-05-04T09:00:00Z", labels: {kueue.x-k8s.io/queue-name: otter}, annotations: {apportion.dev/run-time: 5h}}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: app, resources: {requests: {cpu: 8}}}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: small, namespace: lab, creationTimestamp: "2026-05-04T09:01:00Z", labels: {kueue.x-k8s.io/queue-name: otter}, annotations: {apportion.dev/run-time: 10m}}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: app, resources: {requests: {cpu: 2}}}]}}
