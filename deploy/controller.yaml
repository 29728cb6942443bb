apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-controller
  namespace: apportion-system
spec:
  replicas: 2
  # Two versions may elect on different Leases, so all old Pods end before a new one starts.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: apportion
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: apportion, app.kubernetes.io/component: controller}
      containers:
        - name: controller
          image: apportion:0.1.0
          args: [controller, "--listen=0.0.0.0:8081"]
          ports:
            - {name: metrics, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
