# what: A FlinkDeployment must stay in one cluster, and the two clusters have equal scores. It has 1 job manager and 4
#   task managers (a parallelism of 7 at 2 slots each), so 5 replicas of 2 CPUs. The summaries allow 60 in ash and 64 in
#   birch, but they count tainted nodes. The other nodes hold 9 and 20, so it goes to birch. Once a further node lets
#   ash hold 29, it goes there, though birch still has the larger summary.
# source: A public report against Karmada 1.9, whose four estimates these are; docs/place.md, cluster choice. Karmada
#   f8fdd02d, the built-in interpreter for FlinkDeployment under pkg/resourceinterpreter/default/thirdparty. With
#   default feature gates its replicas are the job managers and task managers, and each asks for the larger of the two
#   roles' requests.
# command: plan {} -o json --check
# check: doc["bindings"]["stream/flinkdeployment/clicks"].get("clusters") == {"birch": 5}
# check: code == 0 and not doc.get("undecided")
# command: plan {} --with with/flink-goes-where-the-nodes-hold-more.yaml -o json
# check: doc["bindings"]["stream/flinkdeployment/clicks"].get("clusters") == {"ash": 5}
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: ash}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 120, memory: 480Gi, pods: 330}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: birch}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 128, memory: 512Gi, pods: 220}
---
apiVersion: v1
kind: Node
metadata: {name: a1, annotations: {resource.karmada.io/cached-from-cluster: ash}}
status: {allocatable: {cpu: 18, memory: 72Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: a2, annotations: {resource.karmada.io/cached-from-cluster: ash}}
spec: {taints: [{key: reserved, effect: NoSchedule}]}
status: {allocatable: {cpu: 40, memory: 160Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: a3, annotations: {resource.karmada.io/cached-from-cluster: ash}}
spec: {taints: [{key: reserved, effect: NoSchedule}]}
status: {allocatable: {cpu: 62, memory: 248Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: b1, annotations: {resource.karmada.io/cached-from-cluster: birch}}
status: {allocatable: {cpu: 40, memory: 160Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: b2, annotations: {resource.karmada.io/cached-from-cluster: birch}}
spec: {taints: [{key: reserved, effect: NoSchedule}]}
status: {allocatable: {cpu: 88, memory: 352Gi, pods: 110}}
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
metadata: {name: clicks, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 1, memory: 2048m}}
  taskManager: {resource: {cpu: 2, memory: 4096m}}
  job: {jarURI: "local:///opt/clicks.jar", parallelism: 7}
