apiVersion: v2
name: freeflow
description: Virtual RDMA NICs for pods, under NetworkPolicies, quotas and rate limits
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
