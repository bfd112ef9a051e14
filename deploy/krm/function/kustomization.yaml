# The settings that both parts share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [nsmux.yaml]
