# The administrator's part. Its project may create cluster-scoped objects and Roles. It names the
# commit that the administrator has read, since whoever can change what it renders rules the cluster.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: operator-admin
  namespace: argocd
spec:
  project: administrators
  destination: {name: in-cluster, namespace: operators}
  source:
    repoURL: https://git.example/tenant/operator.git
    targetRevision: 0123456789abcdef0123456789abcdef01234567
    path: operator
    plugin:
      name: nsmux
      parameters:
      - {name: part, string: admin}
      - {name: namespaces, array: [team-a, team-b]}
  # Sync it by hand, with pruning, which takes away the Roles of a namespace that leaves the set.
  # Prune no CRD that another tenant uses: its objects would go with it.
  syncPolicy:
    # Many CRDs are too large for a client-side apply.
    syncOptions: [ServerSideApply=true]
---
# The tenant's part. Its project needs only the destination namespace.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: operator
  namespace: argocd
spec:
  project: tenant
  destination: {name: in-cluster, namespace: operators}
  source:
    repoURL: https://git.example/tenant/operator.git
    targetRevision: main
    path: operator
    plugin:
      name: nsmux
      parameters:
      - {name: part, string: tenant}
      - {name: namespaces, array: [team-a, team-b]}
  syncPolicy:
    automated: {prune: true}
