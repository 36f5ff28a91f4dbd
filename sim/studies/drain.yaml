# Host 0 has 16 containers with 32 flows each, and all go to the empty hosts 24 to 31 while those
# 512 flows run. `bystander` has small requests to one of their peers.
title: Draining a host with 512 flows
topology: {kind: leaf-spine, leaves: 4, spines: 4, hosts_per_leaf: 8}
router: {message_delay: 50us, control_delay: 10us}
warm_up: 3ms
policy: {unknown_tenants: allow, tenants: [{name: migration, weight: 1}]}
workloads:
  - {kind: long, tenant: t1, from: 0, to: 8, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t2, from: 0, to: 9, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t3, from: 0, to: 10, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t4, from: 0, to: 11, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t5, from: 0, to: 12, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t6, from: 0, to: 13, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t7, from: 0, to: 14, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t8, from: 0, to: 15, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t9, from: 0, to: 16, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t10, from: 0, to: 17, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t11, from: 0, to: 18, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t12, from: 0, to: 19, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t13, from: 0, to: 20, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t14, from: 0, to: 21, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t15, from: 0, to: 22, flows: 32, bytes: 16MiB, message: 64KiB}
  - {kind: long, tenant: t16, from: 0, to: 23, flows: 32, bytes: 16MiB, message: 64KiB}
  - {name: bystander, kind: periodic, tenant: bystander, from: 1, to: 8, bytes: 1KiB, every: 20us,
     stop: 100ms}
events:
  - {at: 3ms, drain: 0, to: 24-31, at_once: 1, memory: 16MiB, dirty_rate: 1Gbit}
sweep:
  policy.tenants.migration.weight: [1, 16]
  events.0.at_once: [1, 4]
