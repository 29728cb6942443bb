# A job that needs two whole nodes of running.yaml.
apiVersion: batch/v1
kind: Job
metadata: {name: large, namespace: lab}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {cpu: 32, nvidia.com/gpu: 8}}}]
