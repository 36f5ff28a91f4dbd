# The agents watch it, so a new policy restarts nothing.
apiVersion: v1
kind: ConfigMap
metadata:
  name: freeflow
data:
  {{- if kindIs "string" .Values.policy }}
  policy.yaml: {{ toJson .Values.policy }}
  {{- else }}
  policy.yaml: {{ toYaml .Values.policy | toJson }}
  {{- end }}
