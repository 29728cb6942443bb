# The webhook that stops new jobs until they are admitted, for the admit stage. It needs rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion-webhook
  namespace: apportion-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apportion-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [webhook.apportion.dev]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-webhook
  namespace: apportion-system
rules:
  # For its certificates. A right to create cannot be limited to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [apportion-webhook]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-webhook
  namespace: apportion-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apportion-webhook}
subjects: [{kind: ServiceAccount, name: apportion-webhook, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-webhook}
subjects: [{kind: ServiceAccount, name: apportion-webhook, namespace: apportion-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apportion-webhook-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apportion-read}
subjects: [{kind: ServiceAccount, name: apportion-webhook, namespace: apportion-system}]
---
# The webhook fills in these two, from Kueue's configuration and the default LocalQueues.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: webhook.apportion.dev
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: webhook.apportion.dev
---
apiVersion: v1
kind: Service
metadata:
  name: apportion-webhook
  namespace: apportion-system
spec:
  selector: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: webhook}
  ports:
    - {name: https, port: 9443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: apportion-webhook
  namespace: apportion-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-webhook
  namespace: apportion-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: webhook}
    spec:
      serviceAccountName: apportion-webhook
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: webhook}
      containers:
        - name: webhook
          image: apportion:0.1.0
          args: [webhook, "--listen=0.0.0.0:9443", "--namespace=$(NAMESPACE)"]
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until the API server has heard that the Pod is leaving.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
