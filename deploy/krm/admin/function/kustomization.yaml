apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../function]
patches:
- target: {name: nsmux}
  patch: |
    - {op: replace, path: /data/part, value: admin}
