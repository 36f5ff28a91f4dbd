"""A real Kubernetes cluster, or a Docker host, inside namespaces of this machine."""
