# An operator that watches at cluster scope, packaged so that it supports every install mode.
# OLM grants `permissions` in each target namespace, and tells the sidecar which those are.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: operator.v1.0.0
  namespace: operators
spec:
  displayName: Example operator
  version: 1.0.0
  minKubeVersion: 1.29.0
  installModes:
  - {type: OwnNamespace, supported: true}
  - {type: SingleNamespace, supported: true}
  - {type: MultiNamespace, supported: true}
  - {type: AllNamespaces, supported: true}
  install:
    strategy: deployment
    spec:
      permissions:
      - serviceAccountName: operator
        rules:
        - apiGroups: [""]
          resources: [configmaps, pods]
          verbs: [get, list, watch]
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
      deployments:
      - name: operator
        spec:
          selector:
            matchLabels: {app: operator}
          template:
            metadata:
              labels: {app: operator}
            spec:
              serviceAccountName: operator
              securityContext:
                runAsNonRoot: true
                seccompProfile: {type: RuntimeDefault}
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
                - --on-leave=read-only
                - --reviews=all-verbs
                env:
                - name: WATCH_NAMESPACE
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.annotations['olm.targetNamespaces']
                ports:
                - {name: nsmux-admin, containerPort: 8002}
                startupProbe:
                  httpGet: {path: /readyz, port: 8002}
                  periodSeconds: 1
                  timeoutSeconds: 5
                  failureThreshold: 120
                resources:
                  requests: {cpu: 10m, memory: 32Mi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                  readOnlyRootFilesystem: true
                  runAsNonRoot: true
                  seccompProfile: {type: RuntimeDefault}
                terminationMessagePolicy: FallbackToLogsOnError
                volumeMounts:
                - {name: nsmux-state, mountPath: /var/run/nsmux}
                - {name: nsmux-private, mountPath: /var/run/nsmux/private}
                - {name: nsmux-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
              containers:
              - name: manager
                image: registry.example/operator:1.0.0
                resources:
                  requests: {cpu: 100m, memory: 64Mi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                env:
                - {name: KUBECONFIG, value: /var/run/secrets/kubernetes.io/serviceaccount/kubeconfig}
                - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
                - {name: KUBERNETES_SERVICE_PORT, value: "8001"}
                - {name: KUBERNETES_SERVICE_PORT_HTTPS, value: "8001"}
                - {name: KUBERNETES_PORT, value: "tcp://127.0.0.1:8001"}
                - {name: KUBERNETES_PORT_443_TCP, value: "tcp://127.0.0.1:8001"}
                - {name: KUBERNETES_PORT_443_TCP_ADDR, value: 127.0.0.1}
                - {name: KUBERNETES_PORT_443_TCP_PORT, value: "8001"}
                volumeMounts:
                - {name: nsmux-token, mountPath: /var/run/secrets/nsmux/serviceaccount, readOnly: true}
                - {name: nsmux-state, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
              volumes:
              - {name: nsmux-state, emptyDir: {}}
              - {name: nsmux-private, emptyDir: {}}
              - name: nsmux-token
                projected:
                  sources:
                  - serviceAccountToken: {path: token, expirationSeconds: 3607}
                  - configMap:
                      name: kube-root-ca.crt
                      items: [{key: ca.crt, path: ca.crt}]
                  - downwardAPI:
                      items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
