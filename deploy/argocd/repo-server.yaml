# A strategic merge patch that runs the plugin beside Argo CD's repo server.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
      - name: nsmux-plugin
        image: registry.example/argocd-nsmux:0.2.0
        command: [/var/run/argocd/argocd-cmp-server]
        env:
        # Helm keeps its cache there.
        - {name: HOME, value: /tmp}
        securityContext:
          runAsNonRoot: true
          runAsUser: 999
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: var-files, mountPath: /var/run/argocd}
        - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
        - {name: nsmux-tmp, mountPath: /tmp}
      volumes:
      - {name: nsmux-tmp, emptyDir: {}}
