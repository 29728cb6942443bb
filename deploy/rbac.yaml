# One role for reading, and one for what each stage writes. Leave out the bindings of the stages
# that you do not run. A dry run needs only apportion-read.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion
  namespace: apportion-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-read
rules:
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
    verbs: [list, watch]
  # For the preflight.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kueue-manager-config]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  # The kinds that other projects add. One that is left out here is not queued.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [get, list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes, trainingruntimes, trainjobs]
    verbs: [get, list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [get, list, watch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [get, list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources:
      - admissionchecks
      - clusterqueues
      - cohorts
      - localqueues
      - resourceflavors
      - topologies
      - workloadpriorityclasses
      - workloads
    verbs: [get, list, watch]
  - apiGroups: [cluster.karmada.io]
    resources: [clusters]
    verbs: [list, watch]
  - apiGroups: [work.karmada.io]
    resources: [clusterresourcebindings, resourcebindings]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-lead
rules:
  # To see that the Leases of Kueue and Karmada's scheduler have been deleted.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [c1f6bfd2.kueue.x-k8s.io, karmada-scheduler]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-admit
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [create, delete, patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues/status, cohorts/status, localqueues/status, workloads/status]
    verbs: [patch]
  # To suspend and resume jobs. They are deleted only under objectRetentionPolicies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [delete, patch]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [delete, patch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [delete, patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [delete, patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [delete, patch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [delete, patch]
  # To lift the gates of Pods. One that is queued as a Pod is evicted by being deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A Workload blocks its job's deletion, which OwnerReferencesPermissionEnforcement checks.
  - apiGroups:
      - ""
      - batch
      - jobset.x-k8s.io
      - kubeflow.org
      - ray.io
      - trainer.kubeflow.org
      - workload.codeflare.dev
    resources:
      - appwrappers/finalizers
      - jaxjobs/finalizers
      - jobs/finalizers
      - jobsets/finalizers
      - mpijobs/finalizers
      - paddlejobs/finalizers
      - pods/finalizers
      - pytorchjobs/finalizers
      - rayclusters/finalizers
      - rayjobs/finalizers
      - rayservices/finalizers
      - tfjobs/finalizers
      - trainjobs/finalizers
      - xgboostjobs/finalizers
    verbs: [update]
  # To add and release the finalizer that keeps each of these while it is in use.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, resourceflavors, topologies]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-place
rules:
  - apiGroups: [work.karmada.io]
    resources:
      - clusterresourcebindings
      - clusterresourcebindings/status
      - resourcebindings
      - resourcebindings/status
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-pack
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # To choose the volume, or its node, for a claim that waits for its first Pod.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-lease
  namespace: kube-system
rules:
  # A right to create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [apportion-admit, apportion-place, apportion-pack]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-lease
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion-lease}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-read}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-lead
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-lead}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-admit
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-admit}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-place
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-place}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-pack
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-pack}
subjects: [{kind: ServiceAccount, name: apportion, namespace: apportion-system}]
