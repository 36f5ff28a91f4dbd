# 512 flows from 64 tenants on a fat tree of 128 hosts. One host of each leaf sends, to other pods.
# Two tenants share its link, with 16 flows between them. `none` is a bare NIC.
# At 100 Gbit/s between switches, ECMP can make a link of the fabric the bottleneck instead.
title: Tenants with unequal flow counts
duration: 10ms
warm_up: 1ms
topology: {kind: fat-tree, k: 8}
workloads:
  - {kind: long, from: 0-31/4, to: 65-95/4, flows: 1, tenant: one-$from}
  - {kind: long, from: 0-31/4, to: 98-127/4, flows: 15, tenant: fifteen-$from}
  - {kind: long, from: 32-63/4, to: 97-127/4, flows: 2, tenant: two-$from}
  - {kind: long, from: 32-63/4, to: 66-95/4, flows: 14, tenant: fourteen-$from}
  - {kind: long, from: 64-95/4, to: 1-31/4, flows: 4, tenant: four-$from}
  - {kind: long, from: 64-95/4, to: 34-63/4, flows: 12, tenant: twelve-$from}
  - {kind: long, from: 96-127/4, to: 33-63/4, flows: 6, tenant: six-$from}
  - {kind: long, from: 96-127/4, to: 2-31/4, flows: 10, tenant: ten-$from}
sweep:
  router.scheduler: [fair-share, none]
  topology.fabric_rate: [400Gbit, 100Gbit]
