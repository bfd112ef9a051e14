apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: report}
    spec:
      nodeName: node
      serviceAccountName: operator
      restartPolicy: Never
      securityContext: {runAsUser: 0}
      initContainers:
        - name: early
          image: localhost/app:test
          command: &list
            - kubectl
            - get
            - configmaps
            - --all-namespaces
            - --selector=watched
            - --output=jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name} {end}
      containers:
        - name: main
          image: localhost/app:test
          command: *list
