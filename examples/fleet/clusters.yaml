# Two member clusters, as Karmada's API server lists them.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: east}
spec: {syncMode: Push, region: us-east}
status:
  conditions: [{type: Ready, status: "True"}]
  apiEnablements:
    - {groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}
    - {groupVersion: batch/v1, resources: [{name: jobs, kind: Job}]}
  resourceSummary:
    allocatable: {cpu: "80", memory: 320Gi, nvidia.com/gpu: "8", pods: "330"}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: west}
spec: {syncMode: Push, region: us-west}
status:
  conditions: [{type: Ready, status: "True"}]
  apiEnablements:
    - {groupVersion: apps/v1, resources: [{name: deployments, kind: Deployment}]}
    - {groupVersion: batch/v1, resources: [{name: jobs, kind: Job}]}
  resourceSummary:
    allocatable: {cpu: "80", memory: 320Gi, nvidia.com/gpu: "8", pods: "330"}
