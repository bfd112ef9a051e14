# An operator with a webhook, a conversion webhook and an APIService, all of whose CAs it injects.
# The tests replace each word in capitals.
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.NAME.example.com}
spec:
  group: NAME.example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {namespace: HOME, name: absent}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.api.NAME.example.com}
spec:
  group: api.NAME.example.com
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: HOME, name: absent}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: NAME}
webhooks:
- name: configmaps.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: HOME, name: absent}}
  objectSelector: {matchLabels: {hooked: NAME}}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAME}
webhooks:
- name: secrets.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: HOME, name: absent}}
  objectSelector: {matchLabels: {hooked: NAME}}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAME}
rules:
- {apiGroups: [""], resources: [secrets, pods/status], verbs: ["*"]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [NAME.example.com], resources: ["*"], verbs: ["*"]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: ["*"]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: ["*"]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}
subjects:
- {kind: ServiceAccount, name: operator, namespace: HOME}
- {kind: ServiceAccount, name: absent, namespace: HOME}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME-reviews}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
- {kind: ServiceAccount, name: operator, namespace: HOME}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      serviceAccountName: operator
      containers:
      - name: manager
        image: registry.example/operator:1.0.0
        resources: {limits: {cpu: 200m, memory: 64Mi}}
