# Scrapes every nsmux sidecar in its namespace.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nsmux
  namespace: operators
spec:
  selector: {}
  podMetricsEndpoints:
  - port: nsmux-admin
