# Tenants with 1, 3 and 12 flows, each from a host of its own, meet beyond their senders. With 3 hosts
# on a leaf, that is the link to the spine. With 6, all are on one leaf and meet at their receiver.
title: Tenants that meet in the fabric or in an incast
duration: 200ms
warm_up: 100ms
topology: {kind: leaf-spine, leaves: 2, spines: 1}
workloads:
  - {kind: long, from: 0, to: 5, flows: 1, tenant: one}
  - {kind: long, from: 1, to: 5, flows: 3, tenant: three}
  - {kind: long, from: 2, to: 5, flows: 12, tenant: twelve}
sweep:
  topology.hosts_per_leaf: [3, 6]
  fabric.congestion_control: [dcqcn, hpcc, pfc-only]
