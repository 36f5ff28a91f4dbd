version: 1
unknown_tenants: allow
hosts: [{name: h, fastpath: on, rate: 1Gbit, request_rate: 5/s}]
tenants:
  - name: blue
    subnet: [10.1.0.0/16, "fd00::/64"]
    rate: 10Gbit
    min_rate: 1Mbit
    weight: 2
    priority: low
    quota: {qps: 1024, cqs: 1, regions: 2, memory: 8GiB, control_rate: 9/s}
    rules:
      - {action: allow, from: [10.1.1.0/24, 10.1.3.1], to: any, port: 7-9, name: r}
    containers:
      - name: trainer
        flow_rate: 1.5GB/s
        flow_request_rate: 7
        outbound: [{to: 192.0.2.0/24, port: 80}]
        publish: [{port: 1, host_port: 2, from: 192.0.2.1}]
