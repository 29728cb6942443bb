# Each cluster has two nodes with four GPUs, and one with none.
# The annotation says which cluster a node is in; `--cluster NAME=PATH` does the same for a dump.
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  annotations: {resource.karmada.io/cached-from-cluster: east}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations: {resource.karmada.io/cached-from-cluster: east}
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations: {resource.karmada.io/cached-from-cluster: east}
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  annotations: {resource.karmada.io/cached-from-cluster: west}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations: {resource.karmada.io/cached-from-cluster: west}
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations: {resource.karmada.io/cached-from-cluster: west}
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4", pods: "110"}
