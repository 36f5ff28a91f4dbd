apiVersion: v1
kind: ServiceAccount
metadata:
  name: freeflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeflow
rules:
  - {apiGroups: [""], resources: [namespaces, pods, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [rdma.freeflow], resources: [nics, routers], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {nonResourceURLs: [/livez], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: freeflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: freeflow}
subjects:
  - {kind: ServiceAccount, name: freeflow, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: freeflow
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [freeflow], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: freeflow
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: freeflow}
subjects:
  - {kind: ServiceAccount, name: freeflow, namespace: {{ quote .Release.Namespace }}}
---
# Whoever may see a namespace's pods may see their NICs. Nobody but the agents may write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeflow-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [rdma.freeflow], resources: [nics], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: freeflow-metrics
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
