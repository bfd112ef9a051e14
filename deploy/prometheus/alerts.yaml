# Without the Prometheus operator, save what is under `spec` as a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nsmux
  namespace: operators
spec:
  groups:
  - name: nsmux
    rules:
    - alert: NsmuxNamespaceLagging
      expr: nsmux_lagging_namespaces > 0
      # Before --outage-grace ends the watches, and with them this gauge.
      for: 2m
      labels: {severity: critical}
      annotations:
        summary: Clients of {{ $labels.instance }} get no changes from some namespaces.
        description: "`nsmux status` names each one and the reason."
    - alert: NsmuxUpstreamErrors
      expr: rate(nsmux_upstream_errors_total[5m]) > 0.02
      for: 15m
      labels: {severity: critical}
      annotations:
        summary: Reads by {{ $labels.instance }} keep failing ({{ $labels.kind }}).
        description: See its log. `nsmux check` shows whether a Role is missing.
    - alert: NsmuxNamespaceSkipped
      expr: nsmux_skipped_namespaces > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Lists from {{ $labels.instance }} leave out a forbidden namespace.
        description: "`nsmux status` names it, and `nsmux check` says how to add the Role."
    - alert: NsmuxConfigInvalid
      expr: nsmux_config_valid == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: The files of {{ $labels.instance }} are bad, and it runs on older settings.
        description: It will fail its next start. Its log gives the file and line.
    - alert: NsmuxLimitReached
      # A series is born at its first hit, where increase() cannot see it.
      expr: >-
        increase(nsmux_limits_hit_total{limit!="journal_bytes"}[10m]) > 0
        or (nsmux_limits_hit_total{limit!="journal_bytes"} > 0 unless nsmux_limits_hit_total offset 10m)
      labels: {severity: warning}
      annotations:
        summary: The limit {{ $labels.limit }} was reached at {{ $labels.instance }}.
        description: Raise the flag of that name, or narrow what clients ask for.
    - alert: NsmuxWatchesExpiring
      expr: increase(nsmux_expired_total[15m]) > 10
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Clients of {{ $labels.instance }} keep having to list again ({{ $labels.cause }}).
        description: No change is lost, but each new list costs the API server.
    - alert: NsmuxWritesOvertaken
      expr: increase(nsmux_write_waits_expired_total[15m]) > 10
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Writes through {{ $labels.instance }} often take longer than --write-wait.
        description: A controller may read stale objects after its own write. Raise the flag.
    - alert: NsmuxSlowDelivery
      expr: histogram_quantile(0.99, rate(nsmux_delivery_latency_seconds_bucket[10m])) > 4
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Events wait for seconds in {{ $labels.instance }}.
        description: The sidecar is short of CPU, or a client reads slowly.
