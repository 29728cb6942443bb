# what: wide has 3 Pods of 4 CPUs, and the node has 8. kube-scheduler binds two of them, so the later Job of 2 CPUs
#   waits. Under --atomic wide takes nothing, and the later Job runs.
# source: kube-scheduler places Pod by Pod, so a Job may get only some of its Pods, unless under --atomic.
# command: plan {} -o json
# check: doc["packing"]["lab/job/wide"]["nodes"] == {"elm": 2}
# check: doc["packing"]["lab/job/wide"]["unplaced"] == 1
# check: doc["packing"]["lab/job/small"]["nodes"] == {}
# command: plan {} --atomic -o json
# check: sum(doc["packing"].get("lab/job/wide", {}).get("nodes", {}).values()) == 0
# check: doc["packing"]["lab/job/small"]["nodes"] == {"elm": 1}
apiVersion: v1
kind: Node
metadata: {name: elm}
status: {allocatable: {cpu: 8, pods: 110}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: wide, namespace: lab, creationTimestamp: "2026-03-02T08:00:00Z"}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: app, resources: {requests: {cpu: 4}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: small, namespace: lab, creationTimestamp: "2026-03-02T08:05:00Z"}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: app, resources: {requests: {cpu: 2}}}]
