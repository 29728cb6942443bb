# The router as the endpoint picker of one InferencePool. Apply it in the pool's namespace.
# docs/gateway.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apportion-picker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apportion-picker
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [inference.networking.k8s.io]
    resources: [inferencepools]
    verbs: [list, watch]
  - apiGroups: [llm-d.ai, inference.networking.x-k8s.io]
    resources: [inferencemodelrewrites, inferenceobjectives]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apportion-picker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: apportion-picker
subjects:
  - kind: ServiceAccount
    name: apportion-picker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-picker
  labels:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: picker
spec:
  # Routers do not share what they know of prefixes, so one gives the most cache hits.
  replicas: 1
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: apportion
      app.kubernetes.io/component: picker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: apportion
        app.kubernetes.io/component: picker
    spec:
      serviceAccountName: apportion-picker
      terminationGracePeriodSeconds: 3610 # above preStop plus --drain-timeout; it exits once drained
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: picker
          image: apportion:0.1.0
          command: [apportion]
          args:
            - route
            - --pool=$(POD_NAMESPACE)/model-servers
            - --ext-proc=0.0.0.0:9002
            - --health-listen=0.0.0.0:9003
            - --metrics-listen=0.0.0.0:9090
            # Reach /endpoints and /requests with `kubectl port-forward`.
            - --admin-listen=127.0.0.1:9091
            # For an llm-d config, put it in the ConfigMap apportion-picker, and add:
            # - --config=/etc/apportion/config.yaml
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: APPORTION_ENDPOINT_KEY
              valueFrom:
                secretKeyRef:
                  name: apportion-picker
                  key: endpoint-key
                  optional: true
          ports:
            - name: grpc
              containerPort: 9002
            - name: grpc-health
              containerPort: 9003
            - name: metrics
              containerPort: 9090
          readinessProbe:
            grpc:
              port: 9003
              service: readiness
            periodSeconds: 2
          livenessProbe:
            grpc:
              port: 9003
              service: liveness
            initialDelaySeconds: 20
            timeoutSeconds: 5
          lifecycle:
            # New streams still arrive until the gateway has heard that the Pod is leaving.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: "1"
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/apportion
              readOnly: true
            - name: tmp # the TLS key passes through it
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: apportion-picker
            optional: true
        - name: tmp
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
---
apiVersion: v1
kind: Service
metadata:
  name: apportion-picker
  labels:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: picker
spec:
  selector:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: picker
  ports:
    - name: grpc
      port: 9002
      targetPort: grpc
      appProtocol: http2
