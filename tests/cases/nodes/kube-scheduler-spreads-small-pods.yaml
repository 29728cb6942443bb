# what: Two empty nodes have 8 GPUs each. Two Pods of one GPU arrive, then one of 8. None names a scheduler, so
#   kube-scheduler binds them. It sends the small ones to different nodes, and the large one stays pending. Under our own
#   strategy all three fit.
# source: NodeResourcesFit, LeastAllocated. Seen with kube-scheduler 1.34.3: of 46 such Pods on 20 nodes it left the
#   last three of 8 GPUs pending.
# command: plan {} -o json
# check: doc["packing"]["lab/pod/wide"]["unplaced"] == 1
# check: doc["packing"]["lab/pod/first"]["nodes"] != doc["packing"]["lab/pod/second"]["nodes"]
# command: plan {} --strategy apportion -o json
# check: doc["packing"]["lab/pod/wide"]["unplaced"] == 0
apiVersion: v1
kind: Node
metadata: {name: elm, labels: {kubernetes.io/hostname: elm}}
status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: fir, labels: {kubernetes.io/hostname: fir}}
status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata: {name: first, namespace: lab, creationTimestamp: "2026-03-01T08:00:00Z"}
spec: {containers: [{name: main, image: train, resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: second, namespace: lab, creationTimestamp: "2026-03-01T08:00:10Z"}
spec: {containers: [{name: main, image: train, resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: wide, namespace: lab, creationTimestamp: "2026-03-01T08:00:20Z"}
spec: {containers: [{name: main, image: train, resources: {limits: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}]}
