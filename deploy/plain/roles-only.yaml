---
apiVersion: v1
kind: ServiceAccount
metadata:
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
    nsmux/revision: r0c2ccde500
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
    nsmux/revision: r0c2ccde500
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
  namespace: team-a
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: r0c2ccde500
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
    nsmux/revision: r0c2ccde500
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
    nsmux/revision: r0c2ccde500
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
    nsmux/revision: r0c2ccde500
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: operator
subjects:
- kind: ServiceAccount
  name: operator
  namespace: operators
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: operator-nsmux
  namespace: operators
  labels:
    nsmux/home: operators
    nsmux/install: operator
    nsmux/revision: kept
data:
  namespaces: |
    team-a
    team-b
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  namespace: operators
spec:
  selector:
    matchLabels:
      app: operator
  template:
    metadata:
      labels:
        app: operator
      annotations:
        nsmux/options: --namespaces-file=/etc/nsmux/namespaces
    spec:
      serviceAccountName: operator
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: manager
        image: registry.example/operator:1.0.0
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: nsmux-token
          mountPath: /var/run/secrets/nsmux/serviceaccount
          readOnly: true
        - name: nsmux-state
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        env:
        - name: KUBECONFIG
          value: /var/run/secrets/kubernetes.io/serviceaccount/kubeconfig
        - name: KUBERNETES_SERVICE_HOST
          value: "127.0.0.1"
        - name: KUBERNETES_SERVICE_PORT
          value: "8001"
        - name: KUBERNETES_SERVICE_PORT_HTTPS
          value: "8001"
        - name: KUBERNETES_PORT
          value: tcp://127.0.0.1:8001
        - name: KUBERNETES_PORT_443_TCP
          value: tcp://127.0.0.1:8001
        - name: KUBERNETES_PORT_443_TCP_ADDR
          value: "127.0.0.1"
        - name: KUBERNETES_PORT_443_TCP_PORT
          value: "8001"
      volumes:
      - name: nsmux-state
        emptyDir: {}
      - name: nsmux-private
        emptyDir: {}
      - name: nsmux-token
        projected:
          sources:
          - serviceAccountToken:
              path: token
              expirationSeconds: 3607
          - configMap:
              name: kube-root-ca.crt
              items:
              - key: ca.crt
                path: ca.crt
          - downwardAPI:
              items:
              - path: namespace
                fieldRef:
                  fieldPath: metadata.namespace
      - name: nsmux-config
        configMap:
          name: operator-nsmux
      initContainers:
      - name: nsmux
        image: registry.example/nsmux:0.2.0
        restartPolicy: Always
        args:
        - serve
        - --tls
        - --listen=127.0.0.1:8001
        - --admin-listen=[::]:8002
        - --state-dir=/var/run/nsmux
        - --namespaces-file=/etc/nsmux/namespaces
        - --on-leave=read-only
        - --reviews=all-verbs
        - --granted-only
        - --include-namespaces=operators
        env:
        - name: NSMUX_ADMIN_URL
          value: http://127.0.0.1:8002
        ports:
        - name: nsmux-admin
          containerPort: 8002
        startupProbe:
          httpGet:
            path: /readyz
            port: 8002
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 120
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: nsmux-state
          mountPath: /var/run/nsmux
        - name: nsmux-private
          mountPath: /var/run/nsmux/private
        - name: nsmux-token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        - name: nsmux-config
          mountPath: /etc/nsmux
          readOnly: true
