# Two training jobs and a storage tenant share a rail fabric of 8 servers with 4 GPUs each. Storage
# writes between the same servers on 8 QPs for each NIC. `none` is a bare NIC, which shares by QP.
title: Two training jobs beside storage
duration: 40ms
warm_up: 5ms
topology: {kind: rail, servers: 8, rails: 4, spines: 8}
router: {message_delay: 50us}
policy:
  tenants: [{name: dense, weight: 4}, {name: experts, weight: 4}, {name: storage}]
workloads:
  - name: dense
    kind: training
    tenant: dense
    hosts: 0-15
    rounds: 20
    steps:
      - {name: forward, compute: 500us}
      - {name: late-layers, compute: 500us}
      - {name: early-layers, compute: 500us}
      - {collective: all-reduce, bytes: 16MiB, after: late-layers}
      - {collective: all-reduce, bytes: 16MiB, after: early-layers}
  - name: experts
    kind: training
    tenant: experts
    hosts: 16-31
    rounds: 20
    steps:
      - {compute: 500us, collective: all-to-all, bytes: 4MiB, stride: 4}
      - {compute: 500us, collective: reduce-scatter, bytes: 16MiB}
      - {collective: all-gather, bytes: 16MiB}
  - {name: storage, kind: long, tenant: storage, from: 0-31, to: [16-31, 0-15], flows: 8}
sweep:
  router.scheduler: [fair-share, none]
