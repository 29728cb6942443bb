# A cluster with work on it, as `apportion snapshot` would show it, for `apportion drain`.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2, topology.kubernetes.io/zone: a}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3, topology.kubernetes.io/zone: b}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels: {kubernetes.io/hostname: gpu-4, topology.kubernetes.io/zone: b}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-5
  labels: {kubernetes.io/hostname: gpu-5, topology.kubernetes.io/zone: c}
status:
  allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T12:00:00Z"}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: lab}
spec:
  parallelism: 2
  completions: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {cpu: 24, nvidia.com/gpu: 6}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-0
  namespace: lab
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, controller: true}]
spec:
  nodeName: gpu-2
  containers: [{name: main, image: train, resources: {limits: {cpu: 24, nvidia.com/gpu: 6}}}]
status: {phase: Running, startTime: "2026-03-01T06:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-1
  namespace: lab
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, controller: true}]
spec:
  nodeName: gpu-3
  containers: [{name: main, image: train, resources: {limits: {cpu: 24, nvidia.com/gpu: 6}}}]
status: {phase: Running, startTime: "2026-03-01T06:00:00Z"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate, namespace: lab}
spec:
  parallelism: 1
  completions: 1
  activeDeadlineSeconds: 14400
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: evaluate-0
  namespace: lab
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: evaluate, controller: true}]
spec:
  nodeName: gpu-4
  containers: [{name: main, image: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
status: {phase: Running, startTime: "2026-03-02T09:00:00Z"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: chat, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec:
      containers: [{name: main, image: serve, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-0
  namespace: shop
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, controller: true}]
spec:
  nodeName: gpu-1
  containers: [{name: main, image: serve, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
status: {phase: Running, startTime: "2026-03-01T00:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-1
  namespace: shop
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, controller: true}]
spec:
  nodeName: gpu-1
  containers: [{name: main, image: serve, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
status: {phase: Running, startTime: "2026-03-01T00:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-2
  namespace: shop
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, controller: true}]
spec:
  nodeName: gpu-5
  containers: [{name: main, image: serve, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}]
status: {phase: Running, startTime: "2026-03-01T00:00:00Z"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: chat, namespace: shop}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: chat}}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: lab
spec:
  nodeName: gpu-2
  containers: [{name: main, image: jupyter, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]
status: {phase: Running, startTime: "2026-03-02T07:00:00Z"}
