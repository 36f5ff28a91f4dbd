# A container with more and more QPs moves from host 0 to host 2, with no dirty memory. Each QP
# writes 4 KiB every 5 ms. `bystander` has small requests from the same host to the same peer.
title: A move's blackout against QP count
duration: 60ms
warm_up: 36ms
topology: {kind: star, hosts: 3}
router: {message_delay: 50us, control_delay: 0}
workloads:
  - {name: mover, kind: periodic, tenant: mover, from: 0, to: 1, flows: 1, bytes: 4KiB, every: 5ms}
  - {name: bystander, kind: periodic, tenant: bystander, from: 0, to: 1, bytes: 1KiB, every: 20us}
events:
  - {at: 36ms, move: mover/main@0, to: 2, memory: 16MiB}
sweep:
  workloads.mover.flows: [1, 16, 128, 512]
  router.control_delay: [0, 10us]
