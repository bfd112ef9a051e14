# Lets the examples in ../krm use the cluster-wide install as their base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster-wide.yaml]
