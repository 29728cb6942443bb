# what: A parallelism of 64 at 2 slots each makes 32 task managers, so 33 replicas of 2 CPUs. They must stay in one
#   cluster, and the clusters hold 20 and 24. It is unschedulable.
# source: docs/place.md, the four steps. Karmada f8fdd02d, the built-in interpreter for FlinkDeployment under
#   pkg/resourceinterpreter/default/thirdparty. With default feature gates its replicas are the job managers and task
#   managers, and each asks for the larger of the two roles' requests.
# command: plan {} -o json --check
# check: doc["bindings"]["stream/flinkdeployment/replay"].get("unschedulable")
# check: code == 1
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: ash}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 40, memory: 512Gi, pods: 110}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: birch}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 48, memory: 512Gi, pods: 110}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: one-cluster, namespace: stream}
spec:
  resourceSelectors: [{apiVersion: flink.apache.org/v1beta1, kind: FlinkDeployment}]
  placement:
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}
    spreadConstraints: [{spreadByField: cluster, minGroups: 1, maxGroups: 1}]
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: replay, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 1, memory: 2Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/replay.jar", parallelism: 64}
