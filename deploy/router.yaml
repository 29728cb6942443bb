# The router, in front of the Pods of a headless Service. docs/proxy.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apportion-router
  namespace: apportion-system
  labels:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: router
spec:
  # Routers do not share what they know of prefixes, so one gives the most cache hits.
  replicas: 1
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: apportion
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: apportion
        app.kubernetes.io/component: router
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 3610 # above preStop plus --drain-timeout; it exits once drained
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: router
          image: apportion:0.1.0
          command: [apportion]
          args:
            - route
            # Name your model servers' headless Service, and their Pods' port.
            - --dns=http://model-servers.default.svc:8000
            - --listen=0.0.0.0:8080
            - --metrics-listen=0.0.0.0:9090
            # Reach /endpoints and /requests with `kubectl port-forward`.
            - --admin-listen=127.0.0.1:9091
          env:
            - name: APPORTION_ENDPOINT_KEY
              valueFrom:
                secretKeyRef:
                  name: apportion-router
                  key: endpoint-key
                  optional: true
          ports:
            - name: http
              containerPort: 8080
            - name: metrics
              containerPort: 9090
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            initialDelaySeconds: 20
            timeoutSeconds: 5
          lifecycle:
            # New connections still arrive until every node has heard that the Pod is leaving.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: apportion-router
  namespace: apportion-system
  labels:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: router
spec:
  selector:
    app.kubernetes.io/name: apportion
    app.kubernetes.io/component: router
  ports:
    - name: http
      port: 80
      targetPort: http
