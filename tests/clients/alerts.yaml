# Unit tests for promtool. Each alert fires for the instance `bad`, and for no other, and not early.
rule_files: [rules.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'nsmux_lagging_namespaces{instance="bad"}', values: 0 1x10}
  - {series: 'nsmux_lagging_namespaces{instance="reconnects"}', values: 0 1 0 1 0 1 0}
  promql_expr_test:
  - {eval_time: 2m, expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})'}
  - eval_time: 3m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxNamespaceLagging", instance="bad"}', value: 1}]

- interval: 1m
  input_series:
  - {series: 'nsmux_upstream_errors_total{instance="bad", kind="forbidden"}', values: 0+2x30}
  - {series: 'nsmux_upstream_errors_total{instance="one-outage", kind="connection"}', values: 0 0 100x30}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing}
  - eval_time: 20m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxUpstreamErrors", instance="bad"}', value: 1}]

- interval: 1m
  input_series:
  - {series: 'nsmux_skipped_namespaces{instance="bad"}', values: 1x20}
  - {series: 'nsmux_skipped_namespaces{instance="granted"}', values: 1x10 0x10}
  promql_expr_test:
  - {eval_time: 14m, expr: *firing}
  - eval_time: 15m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxNamespaceSkipped", instance="bad"}', value: 1}]

- interval: 1m
  input_series:
  - {series: 'nsmux_config_valid{instance="bad"}', values: 0x10}
  - {series: 'nsmux_config_valid{instance="mended"}', values: 0 0 1x10}
  promql_expr_test:
  - {eval_time: 4m, expr: *firing}
  - eval_time: 5m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxConfigInvalid", instance="bad"}', value: 1}]

# For the first hit, which makes the series, and for a later one.
- interval: 1m
  input_series:
  - {series: 'nsmux_limits_hit_total{instance="bad", limit="feeds"}', values: _ _ 1x28 2x10}
  - {series: 'nsmux_limits_hit_total{instance="busy", limit="journal_bytes"}', values: 1+5x40}
  promql_expr_test:
  - {eval_time: 1m, expr: *firing}
  - eval_time: 2m
    expr: *firing
    exp_samples: &limit [{labels: '{alertname="NsmuxLimitReached", instance="bad"}', value: 1}]
  - {eval_time: 20m, expr: *firing}
  - {eval_time: 32m, expr: *firing, exp_samples: *limit}

- interval: 1m
  input_series:
  - {series: 'nsmux_expired_total{instance="bad", cause="fell_behind"}', values: 0+2x40}
  - {series: 'nsmux_expired_total{instance="now-and-then", cause="upstream"}', values: 0+0.5x40}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing}
  - eval_time: 25m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxWatchesExpiring", instance="bad"}', value: 1}]

- interval: 1m
  input_series:
  - {series: 'nsmux_write_waits_expired_total{instance="bad"}', values: 0+2x40}
  - {series: 'nsmux_write_waits_expired_total{instance="now-and-then"}', values: 0+0.5x40}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing}
  - eval_time: 25m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxWritesOvertaken", instance="bad"}', value: 1}]

# The two highest buckets are the real ones.
- interval: 1m
  input_series:
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="bad", le="1"}', values: 0+90x30}
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="bad", le="5"}', values: 0+95x30}
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x30}
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="quick", le="1"}', values: 0+999x30}
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="quick", le="5"}', values: 0+999x30}
  - {series: 'nsmux_delivery_latency_seconds_bucket{instance="quick", le="+Inf"}', values: 0+1000x30}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing}
  - eval_time: 20m
    expr: *firing
    exp_samples: [{labels: '{alertname="NsmuxSlowDelivery", instance="bad"}', value: 1}]
