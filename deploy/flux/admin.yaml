# The administrator's part, applied with Flux's own rights. It names the commit that the
# administrator has read, since whoever can change what it applies rules the cluster.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: operator-admin
  namespace: flux-system
spec:
  interval: 10m
  url: https://git.example/tenant/operator.git
  ref:
    commit: 0123456789abcdef0123456789abcdef01234567
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: operator-admin
  namespace: flux-system
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: operator-admin}
  path: ./admin
  # This takes away the Roles of a namespace that leaves the set.
  prune: true
  patches:
  # Deleting one of these would delete every object of it, also other tenants'.
  - target: {kind: (CustomResourceDefinition|Namespace)}
    patch: |
      kind: any
      metadata:
        name: any
        annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}
