# Three nodes of eight GPUs. A Job of two small Pods arrives, then one that needs two whole nodes.
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1}}
status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2, labels: {kubernetes.io/hostname: gpu-2}}
status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3, labels: {kubernetes.io/hostname: gpu-3}}
status: {allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: lab
  creationTimestamp: "2026-03-02T08:00:00Z"
  annotations: {apportion.dev/run-time: 6h}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: sweep, resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: lab
  creationTimestamp: "2026-03-02T08:05:00Z"
  annotations: {apportion.dev/run-time: 12h}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: train, resources: {limits: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
