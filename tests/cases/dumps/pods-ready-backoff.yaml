# what: wide fits no node, is evicted at minute 5 and backs off for 20 minutes. small arrives at minute 7, finds the quota free and ends at minute 9. Without the back-off it could not start before minute 10.
# source: Kueue ff69552e, pkg/workload/workload.go (UpdateRequeueState)
# command: simulate {} --until 570s -o json
# check: doc["summary"]["finished"] == 1
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job]}
waitForPodsReady: {timeout: 5m, requeuingStrategy: {backoffBaseSeconds: 1200}}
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
metadata: {name: small, namespace: lab, creationTimestamp: "2026-05-04T09:07:00Z", labels: {kueue.x-k8s.io/queue-name: otter}, annotations: {apportion.dev/run-time: 2m}}
spec:
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: app, resources: {requests: {cpu: 2}}}]}}
