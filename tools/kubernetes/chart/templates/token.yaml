{{- if not .Values.tokenSecret }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace "freeflow-token" }}
apiVersion: v1
kind: Secret
metadata:
  name: freeflow-token
# Routers with different tokens do not link, so a tool that cannot look the old one up must fail.
immutable: true
data:
  token: {{ dig "data" "token" (randAlphaNum 64 | b64enc) $existing }}
{{- end }}
