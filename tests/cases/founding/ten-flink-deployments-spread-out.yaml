# what: Ten FlinkDeployments of 3 replicas must each stay in one cluster. ash, the fullest, has room for 8 replicas,
#   birch for 25 and cedar for 18. Each goes where most room is left by those before it, so birch gets six, cedar four
#   and ash none.
# source: docs/place.md, cluster choice. Karmada f8fdd02d,
#   the built-in interpreter for FlinkDeployment under pkg/resourceinterpreter/default/thirdparty. With default feature
#   gates its replicas are the job managers and task managers, and each asks for the larger of the two roles' requests.
# command: plan {} -o json
# check: [list(each["clusters"].values()) for each in doc["bindings"].values()] == [[3]] * 10
# check: sorted(name for each in doc["bindings"].values() for name in each["clusters"]) == ["birch"] * 6 + ["cedar"] * 4
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: ash}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 64, memory: 512Gi, pods: 110}
    allocated: {cpu: 48, pods: 1}
---
apiVersion: v1
kind: Node
metadata: {name: a1, annotations: {resource.karmada.io/cached-from-cluster: ash}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata: {name: tenant, namespace: shop, annotations: {resource.karmada.io/cached-from-cluster: ash}}
spec:
  nodeName: a1
  containers: [{name: main, image: app, resources: {requests: {cpu: 48}}}]
status: {phase: Running}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: birch}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 64, memory: 512Gi, pods: 110}
    allocated: {cpu: 14, pods: 1}
---
apiVersion: v1
kind: Node
metadata: {name: b1, annotations: {resource.karmada.io/cached-from-cluster: birch}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata: {name: tenant, namespace: shop, annotations: {resource.karmada.io/cached-from-cluster: birch}}
spec:
  nodeName: b1
  containers: [{name: main, image: app, resources: {requests: {cpu: 14}}}]
status: {phase: Running}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {name: cedar}
status:
  apiEnablements:
  - {groupVersion: flink.apache.org/v1beta1, resources: [{kind: FlinkDeployment}]}
  resourceSummary:
    allocatable: {cpu: 64, memory: 512Gi, pods: 110}
    allocated: {cpu: 28, pods: 1}
---
apiVersion: v1
kind: Node
metadata: {name: c1, annotations: {resource.karmada.io/cached-from-cluster: cedar}}
status: {allocatable: {cpu: 64, memory: 512Gi, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata: {name: tenant, namespace: shop, annotations: {resource.karmada.io/cached-from-cluster: cedar}}
spec:
  nodeName: c1
  containers: [{name: main, image: app, resources: {requests: {cpu: 28}}}]
status: {phase: Running}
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
metadata: {name: feed-0, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-0.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-1, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-1.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-2, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-2.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-3, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-3.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-4, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-4.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-5, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-5.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-6, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-6.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-7, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-7.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-8, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-8.jar", parallelism: 4}
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: feed-9, namespace: stream}
spec:
  image: "flink:1.20"
  flinkVersion: v1_20
  flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
  jobManager: {resource: {cpu: 2, memory: 4Gi}}
  taskManager: {resource: {cpu: 2, memory: 4Gi}}
  job: {jarURI: "local:///opt/feed-9.jar", parallelism: 4}
