# what: The dump has the Deployments of Kueue and of Karmada's scheduler, of older releases than those modelled. The
#   summary names all four.
# source: docs/manifests.md.
# command: plan {} -o json
# check: doc["summary"]["otherReleases"] == ["Kueue 0.14", "Karmada 1.15"]
# command: plan {}
# check: re.search(r"Kueue 0\.20.*Kueue\s+0\.14", out, re.S)
apiVersion: apps/v1
kind: Deployment
metadata: {name: kueue-controller-manager, namespace: kueue-system}
spec:
  template: {spec: {containers: [{name: manager, image: "example.com/kueue/kueue:v0.14.2"}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: karmada-scheduler, namespace: karmada-system}
spec:
  template: {spec: {containers: [{name: main, image: "example.com/karmada-scheduler:v1.15.0"}]}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: sweep, namespace: lab}
spec:
  queueName: main
  podSets: [{name: main, template: {spec: {containers: [{name: main, image: app}]}}}]
