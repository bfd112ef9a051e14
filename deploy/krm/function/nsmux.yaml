apiVersion: v1
kind: ConfigMap
metadata:
  name: nsmux
  annotations:
    config.kubernetes.io/function: |
      exec: {path: nsmux, args: [krm]}
data:
  image: registry.example/nsmux:0.1.0
  namespaces: team-a,team-b
  part: tenant
  admin-roles: "true"
  stand-ins: "true"
