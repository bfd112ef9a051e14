# Adds the sidecar to each Deployment that has not opted out. It expects a container named
# `manager`, as Kubebuilder makes it, and a ConfigMap `nsmux` with the key `namespaces`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- path: sidecar.yaml
  target:
    kind: Deployment
    annotationSelector: nsmux/inject!=false
