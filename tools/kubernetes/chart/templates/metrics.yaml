apiVersion: v1
kind: Service
metadata:
  name: freeflow
  labels: {app.kubernetes.io/name: freeflow}
spec:
  clusterIP: None
  # A pod that is not ready has the metrics that matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: freeflow}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: freeflow
  labels: {{ toJson .Values.metrics.serviceMonitorLabels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: freeflow}
  endpoints:
    - port: metrics
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {insecureSkipVerify: true}
      # `namespace` and `pod` are those of the pod that a series is about.
      honorLabels: true
{{- end }}
