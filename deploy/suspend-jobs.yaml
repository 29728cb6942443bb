# Suspends each new Job that names a queue, as Kueue's webhook did, so that no Pod starts before
# its admission. Kubernetes 1.34 needs the feature gate MutatingAdmissionPolicy and
# --runtime-config=admissionregistration.k8s.io/v1beta1=true.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: apportion-suspend-jobs
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  matchConditions:
    - name: names-a-queue
      expression: object.metadata.labels["kueue.x-k8s.io/queue-name"] != ""
    # The Jobs of these kinds run under their owner's Workload, so nothing would resume them.
    - name: is-not-part-of-another-job
      expression: >-
        !has(object.metadata.ownerReferences) || !object.metadata.ownerReferences.exists(owner,
        owner.kind in ["AppWrapper", "JobSet", "MPIJob", "RayCluster", "RayJob", "TrainJob"])
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{suspend: true}}"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: apportion-suspend-jobs
spec:
  policyName: apportion-suspend-jobs
