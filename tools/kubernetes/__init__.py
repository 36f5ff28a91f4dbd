"""Keeps FreeFlow's policy in step with a Kubernetes cluster."""
