apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- operator.yaml
# nsmux rbac --namespaces-file namespaces ../../plain/cluster-wide.yaml >roles.yaml
- roles.yaml
components:
- ../component
configMapGenerator:
- name: nsmux
  namespace: operators
  files: [namespaces]
  # With a fixed name, nsmux picks up a new set and the pod keeps running.
  options: {disableNameSuffixHash: true}
images:
- name: registry.example/nsmux
  newName: registry.example/your-team/nsmux
