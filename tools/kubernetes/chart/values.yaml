# docs/kubernetes.md explains each of these.

# By default, freeflow with the chart's appVersion as its tag.
image: ""
imagePullSecrets: []

# As --nic: soft, or cards such as mlx5:all or mlx5:mlx5_0,mlx5:mlx5_1.
nic: soft
# More flags of ffr(8), such as --shards=4.
routerFlags: []
# The TCP port on which the nodes' routers reach each other.
port: 7460
# A Secret with the key `token`, in place of the one that the chart makes.
tokenSecret: ""

# The text of a policy file.
policy: |
  unknown_tenants: allow
  tenants: []
# New connections wait once a node has not heard from the API server for this long.
maxPolicyAge: 10s

metrics:
  port: 9470
  # For the Prometheus Operator.
  serviceMonitor: false
  serviceMonitorLabels: {}

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - operator: Exists
resources:
  agent: {requests: {cpu: 50m, memory: 128Mi}}
  router: {requests: {cpu: 500m, memory: 256Mi}}

# On the nodes.
paths:
  nri: /var/run/nri
  devicePlugins: /var/lib/kubelet/device-plugins
