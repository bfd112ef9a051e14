apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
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
        - --namespaces-file=/etc/nsmux/namespaces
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
        - {name: nsmux-config, mountPath: /etc/nsmux, readOnly: true}
      containers:
      - name: manager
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
      - {name: nsmux-config, configMap: {name: nsmux}}
