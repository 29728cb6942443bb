"""What Kubernetes and the operators do when Pods are evicted."""
