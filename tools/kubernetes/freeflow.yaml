# FreeFlow on the nodes that have the label freeflow=enabled. kubernetes.md says what to set.
apiVersion: v1
kind: Namespace
metadata:
  name: freeflow
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: freeflow, namespace: freeflow}
data:
  STORE: etcd://192.0.2.101,192.0.2.102,192.0.2.103
  NIC: soft
  policy.yaml: |
    tenants: []
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: freeflow, namespace: freeflow}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: freeflow}
  # A new pod is a new router, which fails the node's open devices. Drain each node first.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app.kubernetes.io/name: freeflow}
    spec:
      nodeSelector: {freeflow: enabled}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
        - name: orchestrator
          image: freeflow:0.1.0
          command: [ffo]
          args: &flags
            - --store=$(STORE)
            - --nic=$(NIC)
            - --token-file=/etc/freeflow/token
            - --advertise=$(NODE_ADDRESS)
            - --metrics=$(NODE_ADDRESS):9470
          env: &environment
            - {name: STORE, valueFrom: {configMapKeyRef: {name: freeflow, key: STORE}}}
            - {name: NIC, valueFrom: {configMapKeyRef: {name: freeflow, key: NIC}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports: [{name: ffo-metrics, containerPort: 9471}]
          readinessProbe: {httpGet: {path: /readyz, port: ffo-metrics}}
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: run, mountPath: /run/freeflow}
            - {name: state, mountPath: /var/lib/freeflow}
            - {name: token, mountPath: /etc/freeflow, readOnly: true}
        - name: router
          image: freeflow:0.1.0
          command: [ffr]
          args: *flags
          env: *environment
          ports: [{name: ffr-metrics, containerPort: 9470}]
          readinessProbe: {httpGet: {path: /readyz, port: ffr-metrics}}
          resources: {requests: {cpu: "1", memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK, SYS_NICE]}
          volumeMounts: *mounts
        - name: node
          image: freeflow:0.1.0
          command: [/usr/libexec/freeflow/kubernetes-node]
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext: *confined
          volumeMounts:
            - {name: prefix, mountPath: /opt/freeflow}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
      volumes:
        - {name: run, hostPath: {path: /run/freeflow, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/freeflow, type: DirectoryOrCreate}}
        - {name: prefix, hostPath: {path: /opt/freeflow, type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
        - {name: token, secret: {secretName: freeflow-token, defaultMode: 256}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: freeflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: freeflow-controller}
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: freeflow-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: freeflow-controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: freeflow}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: freeflow}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: freeflow-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: freeflow-controller}
    spec:
      nodeSelector: {freeflow: enabled}
      serviceAccountName: controller
      # So that it starts even when the policy admits no pod.
      hostNetwork: true
      containers:
        - name: controller
          image: freeflow:0.1.0
          command: [/usr/libexec/freeflow/kubernetes-controller, --base=/etc/freeflow/policy.yaml]
          resources: {requests: {cpu: 50m, memory: 128Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/freeflow}
            - {name: base, mountPath: /etc/freeflow, readOnly: true}
      volumes:
        - {name: run, hostPath: {path: /run/freeflow, type: DirectoryOrCreate}}
        - {name: base, configMap: {name: freeflow}}
