# For `promtool test rules`: each rule is silent at first, and fires once its fault has lasted.
rule_files: [../../docs/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="freeflow"}', values: "1x60 0x60"}
      - {series: freeflow_router_ready, values: "1x60 0x60"}
      - {series: freeflow_orchestrator_store_up, values: "1x60 0x60"}
      - {series: freeflow_orchestrator_policy_enforced, values: "1x60 0x60"}
      - {series: 'freeflow_router_peers{state="unlinked"}', values: "0x60 1x60"}
      - {series: 'freeflow_router_peers{state="linked"}', values: "2x120"}
      - {series: 'freeflow_shard_busy_seconds_total{shard="0"}', values: "0+30x60 1860+60x60"}
      - {series: 'freeflow_shard_busy_seconds_total{shard="1"}', values: "0+40x120"}
      - {series: 'freeflow_container_errors_total{status="wr_flush_err"}', values: "0+600x120"}
      - {series: 'freeflow_container_errors_total{status="retry_exc_err"}', values: "0x60 0+60x60"}
      - {series: freeflow_container_denials_total, values: "0x60 0+60x60"}
      - {series: freeflow_tenant_throttled_seconds_total, values: "0+30x60 1860+60x60"}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 59m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 110m
        exp_samples: [{labels: "{}", value: 9}]
