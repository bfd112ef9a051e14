# The tenant's part, applied as an account that holds `admin` in the operator's namespace alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flux
  namespace: operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flux
  namespace: operators
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
- {kind: ServiceAccount, name: flux, namespace: operators}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: operator
  namespace: operators
spec:
  interval: 1m
  url: https://git.example/tenant/operator.git
  ref:
    branch: main
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: operator
  namespace: operators
spec:
  interval: 10m
  sourceRef: {kind: GitRepository, name: operator}
  path: ./tenant
  serviceAccountName: flux
  prune: true
  dependsOn:
  - {name: operator-admin, namespace: flux-system}
