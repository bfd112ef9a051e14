---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator
  namespace: ops
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.demo.example.com}
spec:
  group: demo.example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {namespace: ops, name: absent}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.api.demo.example.com}
spec:
  group: api.demo.example.com
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: ops, name: absent}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: demo}
webhooks:
- name: configmaps.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: ops, name: absent}}
  objectSelector: {matchLabels: {hooked: demo}}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: demo}
webhooks:
- name: secrets.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: ops, name: absent}}
  objectSelector: {matchLabels: {hooked: demo}}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: demo}
rules:
- {apiGroups: [""], resources: [secrets, pods/status], verbs: ["*"]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [demo.example.com], resources: ["*"], verbs: ["*"]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: ["*"]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: ["*"]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: demo
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: demo
subjects:
- kind: ServiceAccount
  name: absent
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo
  namespace: a
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  - pods/status
  verbs:
  - "*"
- apiGroups:
  - demo.example.com
  resources:
  - "*"
  verbs:
  - "*"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo
  namespace: a
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo
subjects:
- kind: ServiceAccount
  name: operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: demo
  namespace: b
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  - pods/status
  verbs:
  - "*"
- apiGroups:
  - demo.example.com
  resources:
  - "*"
  verbs:
  - "*"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: demo
  namespace: b
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: demo
subjects:
- kind: ServiceAccount
  name: operator
  namespace: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: demo-reviews}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
- {kind: ServiceAccount, name: operator, namespace: ops}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
  namespace: ops
spec:
  selector:
    matchLabels:
      app: operator
  template:
    metadata:
      labels:
        app: operator
    spec:
      serviceAccountName: operator
      containers:
      - name: manager
        image: registry.example/operator:1.0.0
        resources:
          limits:
            cpu: 200m
            memory: 64Mi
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
      initContainers:
      - name: nsmux
        image: nsmux:test
        restartPolicy: Always
        args:
        - serve
        - --tls
        - --listen=127.0.0.1:8001
        - --admin-listen=[::]:8002
        - --state-dir=/var/run/nsmux
        - --namespaces=a,b
        - --empty=nodes
        - --order=strict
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
