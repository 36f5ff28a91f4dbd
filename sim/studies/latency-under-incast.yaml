# A tenant sends small requests to a host that another tenant hits with an incast every 2 ms. One of
# the incast's senders shares the small tenant's host.
title: A latency-sensitive tenant under incast
duration: 20ms
topology: {kind: leaf-spine, leaves: 4, spines: 4, hosts_per_leaf: 8}
policy:
  tenants:
    - {name: lookup, containers: [{name: main}]}
    - {name: bulk}
workloads:
  - {name: lookup, kind: periodic, tenant: lookup, from: 0, to: 31, bytes: 1KiB, every: 10us}
  - {name: incast, kind: incast, tenant: bulk, from: 0-15, to: 31, bytes: 1MiB, every: 2ms}
sweep:
  fabric.congestion_control: [dcqcn, hpcc, pfc-only]
  policy.tenants.lookup.containers.main.priority: [normal, high]
