apiVersion: v1
items:
- apiVersion: v1
  kind: Namespace
  metadata:
    name: default
    uid: "78c06383-dbb3-42cc-8875-313aaa382304"
    resourceVersion: "22"
    creationTimestamp: "2026-12-30T02:56:39Z"
    labels:
      kubernetes.io/metadata.name: default
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-node-lease
    uid: "37eb7892-4739-4d76-bc2a-71966cdf4897"
    resourceVersion: "30"
    creationTimestamp: "2026-12-30T02:56:39Z"
    labels:
      kubernetes.io/metadata.name: kube-node-lease
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-public
    uid: fab42de0-9e42-48cf-b372-ee6cff76b17b
    resourceVersion: "13"
    creationTimestamp: "2026-12-30T02:56:39Z"
    labels:
      kubernetes.io/metadata.name: kube-public
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-system
    uid: "986fadde-e31a-4396-8f94-037d3d2438a3"
    resourceVersion: "5"
    creationTimestamp: "2026-12-30T02:56:39Z"
    labels:
      kubernetes.io/metadata.name: kube-system
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kueue-system
    uid: "14a3c768-821a-4ce5-a50b-d50776511f08"
    resourceVersion: "256"
    creationTimestamp: "2026-12-30T02:57:01Z"
    labels:
      kubernetes.io/metadata.name: kueue-system
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
- apiVersion: v1
  kind: Node
  metadata:
    name: "n"
    uid: d5afd9d0-a01f-418b-a85b-b6ec82ad8393
    resourceVersion: "259"
    creationTimestamp: "2026-12-30T02:57:02Z"
    labels:
      kubernetes.io/hostname: "n"
    annotations:
      resource.karmada.io/cached-from-cluster: east
  spec: {}
  status:
    allocatable:
      cpu: "64"
      nvidia.com/gpu: "8"
      pods: "110"
    conditions:
    - type: Ready
      status: "True"
      lastHeartbeatTime: null
      lastTransitionTime: null
    daemonEndpoints:
      kubeletEndpoint:
        Port: 0
    nodeInfo:
      machineID: ""
      systemUUID: ""
      bootID: ""
      kernelVersion: ""
      osImage: ""
      containerRuntimeVersion: ""
      kubeletVersion: ""
      kubeProxyVersion: ""
      operatingSystem: ""
      architecture: ""
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: default
    uid: a8fbc16c-0bb1-4ecc-a01e-4b187eca1ef3
    resourceVersion: "266"
    generation: 1
    creationTimestamp: "2026-12-30T02:57:02Z"
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: web
    template:
      metadata:
        labels:
          app: web
      spec:
        containers:
        - name: main
          image: task
          resources:
            limits:
              nvidia.com/gpu: "1"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        securityContext: {}
        schedulerName: default-scheduler
    strategy:
      type: RollingUpdate
      rollingUpdate:
        maxUnavailable: "25%"
        maxSurge: "25%"
    revisionHistoryLimit: 10
    progressDeadlineSeconds: 600
  status: {}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: first
    namespace: default
    uid: "0538a4bd-a862-4dc2-9e73-d8df583f71ac"
    resourceVersion: "264"
    generation: 1
    creationTimestamp: "2026-12-30T02:57:02Z"
    labels:
      kueue.x-k8s.io/queue-name: q
  spec:
    parallelism: 1
    completions: 1
    backoffLimit: 6
    selector:
      matchLabels:
        batch.kubernetes.io/controller-uid: "0538a4bd-a862-4dc2-9e73-d8df583f71ac"
    manualSelector: false
    template:
      metadata:
        labels:
          batch.kubernetes.io/controller-uid: "0538a4bd-a862-4dc2-9e73-d8df583f71ac"
          batch.kubernetes.io/job-name: first
          controller-uid: "0538a4bd-a862-4dc2-9e73-d8df583f71ac"
          job-name: first
      spec:
        containers:
        - name: main
          image: task
          resources:
            limits:
              nvidia.com/gpu: "2"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Never
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        securityContext: {}
        schedulerName: default-scheduler
    completionMode: NonIndexed
    suspend: true
    podReplacementPolicy: TerminatingOrFailed
  status: {}
- apiVersion: batch/v1
  kind: Job
  metadata:
    name: second
    namespace: default
    uid: "38f8f2e4-156d-4fb9-861a-1b1afc76c53d"
    resourceVersion: "265"
    generation: 1
    creationTimestamp: "2026-12-30T02:57:02Z"
    labels:
      kueue.x-k8s.io/queue-name: q
  spec:
    parallelism: 1
    completions: 1
    backoffLimit: 6
    selector:
      matchLabels:
        batch.kubernetes.io/controller-uid: "38f8f2e4-156d-4fb9-861a-1b1afc76c53d"
    manualSelector: false
    template:
      metadata:
        labels:
          batch.kubernetes.io/controller-uid: "38f8f2e4-156d-4fb9-861a-1b1afc76c53d"
          batch.kubernetes.io/job-name: second
          controller-uid: "38f8f2e4-156d-4fb9-861a-1b1afc76c53d"
          job-name: second
      spec:
        containers:
        - name: main
          image: task
          resources:
            limits:
              nvidia.com/gpu: "2"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Never
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        securityContext: {}
        schedulerName: default-scheduler
    completionMode: NonIndexed
    suspend: true
    podReplacementPolicy: TerminatingOrFailed
  status: {}
- apiVersion: cluster.karmada.io/v1alpha1
  kind: Cluster
  metadata:
    creationTimestamp: "2026-12-30T02:57:02Z"
    generation: 1
    name: east
    resourceVersion: "267"
    uid: e6cc0bbd-3b58-4a50-8905-ac2cc285b67b
  spec:
    syncMode: Push
    taints: []
  status:
    apiEnablements:
    - groupVersion: batch/v1
      resources:
      - kind: Job
        name: jobs
    - groupVersion: apps/v1
      resources:
      - kind: Deployment
        name: deployments
    conditions:
    - status: "True"
      type: Ready
    resourceSummary:
      allocatable:
        cpu: "64"
        nvidia.com/gpu: "8"
        pods: "110"
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata:
    creationTimestamp: "2026-12-30T02:57:02Z"
    generation: 1
    name: q
    resourceVersion: "262"
    uid: "618fa43a-2fd4-4f70-8d71-6bde9ff40528"
  spec:
    flavorFungibility:
      whenCanBorrow: MayStopSearch
      whenCanPreempt: TryNextFlavor
    namespaceSelector: {}
    preemption:
      borrowWithinCohort:
        policy: Never
      reclaimWithinCohort: Never
      withinClusterQueue: Never
    queueingStrategy: BestEffortFIFO
    resourceGroups:
    - coveredResources:
      - nvidia.com/gpu
      flavors:
      - name: plain
        resources:
        - name: nvidia.com/gpu
          nominalQuota: 2
    stopPolicy: None
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata:
    creationTimestamp: "2026-12-30T02:57:02Z"
    generation: 1
    name: q
    namespace: default
    resourceVersion: "263"
    uid: f24bfd2c-0556-4773-8109-b21fafe3ce91
  spec:
    clusterQueue: q
    stopPolicy: None
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ResourceFlavor
  metadata:
    creationTimestamp: "2026-12-30T02:57:02Z"
    generation: 1
    name: plain
    resourceVersion: "261"
    uid: a529882b-6515-485c-a0fd-050904bb4987
  spec: {}
- apiVersion: policy.karmada.io/v1alpha1
  kind: ClusterPropagationPolicy
  metadata:
    creationTimestamp: "2026-12-30T02:57:02Z"
    generation: 1
    name: all
    resourceVersion: "260"
    uid: e3be004b-0531-4bdd-861c-ce9aada9855d
  spec:
    conflictResolution: Abort
    placement:
      replicaScheduling:
        replicaDivisionPreference: Aggregated
        replicaSchedulingType: Divided
      spreadConstraints:
      - maxGroups: 1
        minGroups: 1
        spreadByField: cluster
    preemption: Never
    priority: 0
    resourceSelectors:
    - apiVersion: batch/v1
      kind: Job
    - apiVersion: apps/v1
      kind: Deployment
    schedulerName: default-scheduler
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: system-cluster-critical
    uid: "2a3735cb-1a06-4a9b-9f8e-c1225cf37f95"
    resourceVersion: "66"
    generation: 1
    creationTimestamp: "2026-12-30T02:56:40Z"
  value: 2000000000
  description: Used for system critical pods that must run in the cluster, but can be moved to another node if necessary.
  preemptionPolicy: PreemptLowerPriority
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: system-node-critical
    uid: d1cd0ddf-11ca-4482-b243-ac522ec69235
    resourceVersion: "65"
    generation: 1
    creationTimestamp: "2026-12-30T02:56:40Z"
  value: 2000001000
  description: Used for system critical pods that must not be moved from their current node.
  preemptionPolicy: PreemptLowerPriority
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: kueue-manager-config
    namespace: kueue-system
    uid: d3d7c2b3-d619-48fd-a3ca-80b6c1b3448c
    resourceVersion: "257"
    creationTimestamp: "2026-12-30T02:57:01Z"
  data:
    controller_manager_config.yaml: "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
kind: List
