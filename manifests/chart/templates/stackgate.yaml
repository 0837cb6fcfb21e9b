{{- /*
The objects are those of `stackgate manifests`, moved to the release's namespace, with the values laid over them.
The namespace itself is not the release's: it holds keys that must outlive an uninstall.
*/}}
{{- range .Files.Get (printf "generated/%s.yaml" .Values.tls) | splitList "\n---\n" | rest }}
{{- /* By way of JSON, where a namespace named `123` or `no` stays a string. */}}
{{- $object := fromYaml . | toJson | replace "stackgate-system" $.Release.Namespace | fromJson }}
{{- if eq $object.kind "Deployment" }}
{{- $_ := include "stackgate.configure" (list $object $) }}
{{- end }}
{{- if and (eq $object.kind "ClusterRoleBinding") (eq $object.metadata.name "stackgate-template-reader") }}
{{- $subjects := list }}
{{- range $.Values.templateReaders }}
{{- $subjects = append $subjects (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" .) }}
{{- end }}
{{- $_ := set $object "subjects" $subjects }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
