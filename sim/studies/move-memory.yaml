# A container with 16 QPs moves from host 0 to host 2. `neighbour` wants all of host 0's link, and
# its `rate` sets the load there. The memory goes as the tenant `migration`.
title: A move against memory size, dirty rate and load
duration: 200ms
warm_up: 2ms
topology: {kind: star, hosts: 3}
router: {message_delay: 50us, control_delay: 10us}
policy:
  tenants: [{name: mover}, {name: neighbour, rate: 100Gbit}, {name: migration, weight: 1}]
workloads:
  - {name: mover, kind: periodic, tenant: mover, from: 0, to: 1, flows: 16, bytes: 4KiB, every: 1ms}
  - {name: neighbour, kind: long, tenant: neighbour, from: 0, to: 1}
events:
  - {at: 2ms, move: mover/main@0, to: 2, memory: 64MiB, dirty_rate: 10Gbit}
sweep:
  events.0.memory: [32MiB, 256MiB]
  events.0.dirty_rate: [10Gbit, 60Gbit]
  policy.tenants.neighbour.rate: [10Gbit, 100Gbit]
