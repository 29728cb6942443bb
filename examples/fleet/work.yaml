apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: lab
  creationTimestamp: "2026-01-05T09:00:00Z"
  labels: {kueue.x-k8s.io/queue-name: main, kueue.x-k8s.io/priority-class: high}
  annotations: {apportion.dev/run-time: 6h}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/pretrain
          resources:
            limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
---
# No node has six GPUs, but Kueue does not know that.
apiVersion: batch/v1
kind: Job
metadata:
  name: giant
  namespace: lab
  creationTimestamp: "2026-01-05T09:05:00Z"
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {apportion.dev/run-time: 2h}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/giant
          resources:
            limits: {cpu: "24", memory: 96Gi, nvidia.com/gpu: "6"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: lab
  creationTimestamp: "2026-01-05T09:10:00Z"
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {apportion.dev/run-time: 1h}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/finetune
          resources:
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: embed
  namespace: shop
  creationTimestamp: "2026-01-05T09:02:00Z"
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {apportion.dev/run-time: 30m}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/embed
          resources:
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rerank
  namespace: shop
  creationTimestamp: "2026-01-05T09:20:00Z"
  labels: {kueue.x-k8s.io/queue-name: main}
  annotations: {apportion.dev/run-time: 45m}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: example.com/rerank
          resources:
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
# It has no queue, so it goes straight to placement.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, creationTimestamp: "2026-01-05T08:00:00Z"}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: example.com/web
          resources:
            requests: {cpu: "2", memory: 4Gi}
