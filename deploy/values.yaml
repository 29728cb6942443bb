image: apportion:0.1.0
# Some of admit, place and pack. Only these get their rights, and only admit gets the webhook.
# With none, the controller runs those whose CRDs the cluster has.
stages: []
# Default: the release's namespace.
namespace: ""

# For each Deployment: further options, and what they need. `resources` replaces the defaults.
controller:
  replicas: 2
  args: []
  resources: {}
webhook:
  replicas: 2
  args: []
  resources: {}
volumes: []
volumeMounts: []
# Further fields of both Pods' specs, such as imagePullSecrets or tolerations.
podSpec: {}
