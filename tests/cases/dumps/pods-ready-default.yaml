# what: The Configuration does not mention waitForPodsReady, so it is on. wide gets all the quota but fits no node, and is evicted after 30 minutes. small then runs from minute 30 to 40.
# source: Kueue ff69552e, apis/config/v1beta2/defaults.go and CHANGELOG/CHANGELOG-0.19.md (11855): waitForPodsReady is on by default, with a timeout of 30 minutes
# command: simulate {} --until 38m -o json
# check: doc["summary"]["finished"] == 0
# command: simulate {} --until 42m -o json
# check: doc["summary"]["finished"] == 1
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job]}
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
