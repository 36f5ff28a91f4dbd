# The FreeFlow paper's section 8.1.3: ten flows between two hosts, with caps of 1 to 10 Gbit/s.
title: Ten flows with ten caps
duration: 250ms
warm_up: 50ms          # a cap allows a burst of 10 ms
sample: 5ms
topology: {kind: star, hosts: 2, rate: 100Gbit}
policy:
  tenants:
    - {name: cap-0, containers: [{name: main, flow_rate: 1Gbit}]}
    - {name: cap-1, containers: [{name: main, flow_rate: 2Gbit}]}
    - {name: cap-2, containers: [{name: main, flow_rate: 3Gbit}]}
    - {name: cap-3, containers: [{name: main, flow_rate: 4Gbit}]}
    - {name: cap-4, containers: [{name: main, flow_rate: 5Gbit}]}
    - {name: cap-5, containers: [{name: main, flow_rate: 6Gbit}]}
    - {name: cap-6, containers: [{name: main, flow_rate: 7Gbit}]}
    - {name: cap-7, containers: [{name: main, flow_rate: 8Gbit}]}
    - {name: cap-8, containers: [{name: main, flow_rate: 9Gbit}]}
    - {name: cap-9, containers: [{name: main, flow_rate: 10Gbit}]}
workloads:
  - {kind: long, from: 0, to: 1, flows: 10, tenant: cap-$flow}
