apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
rules:
- {apiGroups: [""], resources: [configmaps, nodes], verbs: [list, watch]}
- {apiGroups: [operators.example.com], resources: [gadgets, gadgets/status], verbs: ["*"]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}
subjects:
- kind: ServiceAccount
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  ports: [{port: 443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}
webhooks:
- name: gadgets.operators.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service:
      name: {{ .Release.Name }}
      namespace: {{ .Release.Namespace }}
  rules:
  - {apiGroups: [operators.example.com], apiVersions: [v1], operations: [CREATE], resources: [gadgets]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  # The sidecar must find this, and take other ports.
  LISTEN: ":8001"
  KUBERNETES: {{ .Capabilities.KubeVersion.Minor | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: {{ .Release.Name }}
      containers:
      - name: manager
        image: registry.example/operator:1.0.0
        envFrom:
        - configMapRef:
            name: {{ .Release.Name }}
