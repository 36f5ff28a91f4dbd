# Alert rules for FreeFlow. They expect a scrape job named "freeflow".
groups:
  - name: freeflow
    rules:
      - alert: FreeFlowDaemonDown
        expr: up{job="freeflow"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon at {{ $labels.instance }} does not answer. Run `freeflow doctor` there."
      - alert: FreeFlowRouterNotReady
        expr: freeflow_router_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The router at {{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: FreeFlowStoreOutOfReach
        expr: freeflow_orchestrator_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store, so no container starts there. Check etcd."
      - alert: FreeFlowPolicyNotEnforced
        expr: freeflow_orchestrator_policy_enforced == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The router beside {{ $labels.instance }} lacks the current policy. Run `freeflow up` there."
      - alert: FreeFlowPeerUnlinked
        expr: freeflow_router_peers{state="unlinked"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to {{ $value }} of the hosts. `freeflow status` names them."
      - alert: FreeFlowRouterSaturated
        expr: max without (shard) (rate(freeflow_shard_busy_seconds_total[5m])) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A shard of the router at {{ $labels.instance }} is always busy. `freeflow top` shows for whom."
      - alert: FreeFlowCompletionErrors
        expr: sum without (status) (rate(freeflow_container_errors_total{status!="wr_flush_err"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests of {{ $labels.tenant }}/{{ or $labels.pod $labels.container }} keep failing."
      - alert: FreeFlowDenials
        expr: rate(freeflow_container_denials_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rules keep stopping {{ $labels.tenant }}/{{ or $labels.pod $labels.container }}. `freeflow explain` names the rule."
      - alert: FreeFlowTenantAtItsLimit
        expr: rate(freeflow_tenant_throttled_seconds_total[5m]) > 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The tenant {{ $labels.tenant }} is held at its limit on {{ $labels.instance }}."
