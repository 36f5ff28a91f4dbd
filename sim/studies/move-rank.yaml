# A job trains on 4 servers with 4 GPUs each. Rank 5 migrates to the same rail of a spare server,
# while it dirties its memory at one of two rates. The other ranks wait for it in each collective.
title: Migrating one rank of a running job
topology: {kind: rail, servers: 5, rails: 4, spines: 4}
router: {message_delay: 50us, control_delay: 10us}
workloads:
  - name: job
    kind: training
    tenant: job
    hosts: 0-15
    rounds: 20
    steps: [{compute: 2ms, collective: all-reduce, bytes: 16MiB}]
events:
  - {at: 12ms, move: job/main@5, to: 17, memory: 128MiB, dirty_rate: 10Gbit}
sweep:
  events.0.dirty_rate: [10Gbit, 60Gbit]
