# What an administrator applies first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../plain]
transformers: [function]
