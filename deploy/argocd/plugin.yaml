# It has no rule for discovery, so it runs only for an Application that names it.
apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: nsmux
spec:
  generate:
    command: [nsmux-generate]
  parameters:
    # What Argo CD's form offers. nsmux-generate lists all that the plugin takes.
    static:
    - {name: namespaces, title: The namespaces that the operator works in, required: true, collectionType: array}
    - {name: part, title: "The part to render: tenant, admin or all"}
    - {name: admin-roles, title: Leave the Roles to the administrator, itemType: boolean}
    - {name: stand-ins, title: Answer for cluster-scoped kinds that are only read, itemType: boolean}
    - {name: release, title: The name of a chart's release}
