# A job runs whole in one cluster.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: jobs}
spec:
  resourceSelectors: [{apiVersion: batch/v1, kind: Job}]
  placement:
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}
    spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 1}]
---
# The shop's services are divided by each cluster's available replicas.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: services, namespace: shop}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference: {dynamicWeight: AvailableReplicas}
