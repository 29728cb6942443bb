# what: urgent has preempted a Pod on n1 and is nominated there while its victim stops. The 4 free CPUs are held for it, so filler fits nowhere.
# source: Kubernetes v1.36.3, pkg/scheduler/framework/runtime/framework.go (addGENominatedPods): nominated Pods of the same or a higher priority count against a node
# command: plan {} -o json
# check: doc["packing"]["lab/pod/filler"]["nodes"] == {}
# check: doc["packing"]["lab/pod/filler"]["unplaced"] == 1
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: 8, pods: 110}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 1000
---
apiVersion: v1
kind: Pod
metadata: {name: victim, namespace: lab, deletionTimestamp: "2026-05-04T09:10:00Z"}
spec: {nodeName: n1, containers: [{name: main, image: app, resources: {requests: {cpu: 4}}}]}
status:
  phase: Running
---
apiVersion: v1
kind: Pod
metadata: {name: urgent, namespace: lab}
spec: {priorityClassName: high, priority: 1000, containers: [{name: main, image: app, resources: {requests: {cpu: 8}}}]}
status:
  phase: Pending
  nominatedNodeName: n1
---
apiVersion: v1
kind: Pod
metadata: {name: filler, namespace: lab}
spec: {containers: [{name: main, image: app, resources: {requests: {cpu: 3}}}]}
