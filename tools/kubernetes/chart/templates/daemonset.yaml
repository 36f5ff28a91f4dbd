{{- $image := .Values.image | default (printf "freeflow:%s" .Chart.AppVersion) }}
{{- $program := "/usr/libexec/freeflow/kubernetes" }}
{{- $folder := printf "%s/freeflow" .Values.paths.nri }}
{{- $hasCards := ne .Values.nic "soft" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: freeflow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: freeflow}
  # The new pod starts beside the old one, and takes its connections over. So no container may
  # declare a port, which the scheduler would find taken.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: freeflow}
      annotations: {kubectl.kubernetes.io/default-container: agent}
    spec:
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: system-node-critical
      hostNetwork: true
      serviceAccountName: freeflow
      automountServiceAccountToken: false
      enableServiceLinks: false
      # For this long, a deleted pod goes on serving the node's NICs while it waits for the next.
      terminationGracePeriodSeconds: 120
      securityContext:
        seLinuxOptions: {type: spc_t}
      containers:
        - name: agent
          image: {{ quote $image }}
          # The watchdog could not kill a container's first process. `timeout 0` only passes signals on.
          command: [timeout, --foreground, "0", {{ $program }}, agent]
          args:
            - --node=$(NODE)
            - --advertise=$(NODE_ADDRESS):{{ .Values.port }}
            - --metrics=$(NODE_ADDRESS):{{ .Values.metrics.port }}
            - --generation=$(GENERATION)
            - --namespace={{ .Release.Namespace }}
            - --max-policy-age={{ .Values.maxPolicyAge }}
            - {{ printf "--dir=%s" $folder | quote }}
            - {{ printf "--nri-socket=%s/nri.sock" .Values.paths.nri | quote }}
            - {{ printf "--device-plugins=%s" .Values.paths.devicePlugins | quote }}
          env:
            - {name: FREEFLOW_DIR, value: {{ quote $folder }}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: GENERATION, valueFrom: {fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}}}
          startupProbe:
            exec: {command: [{{ $program }}, alive, /run/pod/agent]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 120
          readinessProbe:
            exec: {command: [{{ $program }}, ready, /run/pod/agent]}
            periodSeconds: 3
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [{{ $program }}, watchdog, /run/pod]}
            timeoutSeconds: 10
            terminationGracePeriodSeconds: 1
          resources: {{ toJson .Values.resources.agent }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pod, mountPath: /run/pod}
            - {name: nri, mountPath: {{ quote .Values.paths.nri }}}
            - {name: device-plugins, mountPath: {{ quote .Values.paths.devicePlugins }}}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        # It reads what pods write, so it has no way to the runtime, the kubelet or the API server.
        - name: router
          image: {{ quote $image }}
          command: [{{ $program }}, router]
          args:
            - {{ printf "--dir=%s" $folder | quote }}
            - --
            - --store=kubernetes
            - --advertise=$(NODE_ADDRESS):{{ .Values.port }}
            - --token-file=/etc/freeflow/token
            - {{ printf "--nic=%s" .Values.nic | quote }}
            {{- range .Values.routerFlags }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: FREEFLOW_DIR, value: {{ quote $folder }}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          readinessProbe:
            exec: {command: [{{ $program }}, ready, /run/pod/router]}
            periodSeconds: 3
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources.router }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $hasCards }}
            # Only so may a container open the node's devices without a device plugin of theirs.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [IPC_LOCK, SYS_NICE]}
            {{- end }}
          volumeMounts:
            - {name: pod, mountPath: /run/pod}
            - {name: folder, mountPath: {{ quote $folder }}}
            - {name: token, mountPath: /etc/freeflow, readOnly: true}
            {{- if $hasCards }}
            - {name: cards, mountPath: /dev/infiniband}
            {{- end }}
      volumes:
        - {name: pod, emptyDir: {medium: Memory}}
        - {name: nri, hostPath: {path: {{ quote .Values.paths.nri }}, type: DirectoryOrCreate}}
        - {name: folder, hostPath: {path: {{ quote $folder }}, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: {{ quote .Values.paths.devicePlugins }}, type: Directory}}
        {{- if $hasCards }}
        # The node's own folder also shows a card that comes back after a reset.
        - {name: cards, hostPath: {path: /dev/infiniband, type: Directory}}
        {{- end }}
        - name: token
          secret: {secretName: {{ .Values.tokenSecret | default "freeflow-token" | quote }}, defaultMode: 256}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
