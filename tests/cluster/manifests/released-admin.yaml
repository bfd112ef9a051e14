# The administrator's file that version 0.1.0 made of an operator which patches PersistentVolumes.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: operator
  namespace: team-a
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: operator
  namespace: team-a
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: operator
  namespace: team-b
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: operator
  namespace: team-b
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: operator
  namespace: operators
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: operator
  namespace: operators
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsmux:operators:operator:operator
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
rules:
- apiGroups:
  - ""
  resources:
  - persistentvolumes
  verbs:
  - get
  - list
  - watch
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsmux:operators:operator:operator
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: re53e597dbf
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsmux:operators:operator:operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: operators
