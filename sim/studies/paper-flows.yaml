# The FreeFlow paper's figure 11: up to 512 pairs of containers between two hosts.
title: 2 to 512 flows between two hosts
duration: 600ms
warm_up: 50ms
topology: {kind: star, hosts: 2, rate: 40Gbit}
workloads:
  - {name: pairs, kind: long, from: 0, to: 1, container: pair-$flow, opcode: send}
sweep:
  workloads.pairs.flows: [2, 4, 8, 16, 32, 64, 128, 256, 512]
