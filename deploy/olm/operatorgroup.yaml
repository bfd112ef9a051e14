apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata:
  name: operator
  namespace: operators
spec:
  targetNamespaces: [team-a, team-b]
