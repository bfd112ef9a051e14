apiVersion: v1
kind: ConfigMap
metadata:
  name: nsmux
  annotations:
    config.kubernetes.io/function: |
      exec: {path: nsmux, args: [krm]}
data:
  image: registry.example/nsmux:0.2.0
  namespaces: team-a,team-b
  part: tenant
