apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
spec:
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      nodeName: node
      serviceAccountName: operator
      containers:
        - name: kubeconfig
          image: localhost/app:test
          command: &app [app, --ignored, --nocapture, --quiet, --exact, "app::controller"]
          env: [{name: SETTINGS, value: kubeconfig}]
          securityContext:
            <<: &restricted
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              runAsNonRoot: true
              seccompProfile: {type: RuntimeDefault}
            runAsUser: 1000
        - name: in-cluster
          image: localhost/app:test
          command: *app
          env: [{name: SETTINGS, value: in-cluster}]
          securityContext:
            <<: *restricted
            # The sidecar's own.
            runAsUser: 65532
