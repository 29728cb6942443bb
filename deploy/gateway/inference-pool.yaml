# A pool for endpoint-picker.yaml. Give it your model servers' labels and port.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: model-servers
spec:
  selector:
    matchLabels:
      app: model-server
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: apportion-picker
    port:
      number: 9002
    failureMode: FailClose
---
# A client names one of these in the header x-llm-d-inference-objective.
apiVersion: llm-d.ai/v1alpha2
kind: InferenceObjective
metadata:
  name: interactive
spec:
  poolRef:
    name: model-servers
  priority: 100
---
apiVersion: llm-d.ai/v1alpha2
kind: InferenceObjective
metadata:
  name: batch
spec:
  poolRef:
    name: model-servers
  priority: -10
