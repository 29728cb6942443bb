{{- /* The plain manifests beside this folder, with the values put in. */}}
{{- $all := list "admit" "place" "pack" }}
{{- $stages := .Values.stages | default list | join "," | splitList "," | compact }}
{{- range $stages }}
  {{- if not (has . $all) }}
    {{- fail (printf "stages: expected admit, place or pack, got %q" .) }}
  {{- end }}
{{- end }}
{{- $namespace := .Values.namespace | default .Release.Namespace | toString }}
{{- $files := list "rbac.yaml" "controller.yaml" }}
{{- if has "admit" ($stages | default $all) }}
  {{- $files = append $files "webhook.yaml" }}
{{- end }}
{{- $unused := list }}
{{- range $all }}
  {{- if not (has . ($stages | default $all)) }}
    {{- $unused = append $unused (printf "apportion-%s" .) }}
  {{- end }}
{{- end }}

{{- range $file := $files }}
  {{- range $.Files.Get $file | replace "apportion-system" (quote $namespace) | splitList "\n---\n" }}
    {{- $object := fromYaml . }}
    {{- if eq $object.kind "Deployment" }}
      {{- $pod := $object.spec.template.spec }}
      {{- $container := first $pod.containers }}
      {{- $own := get $.Values $container.name }}
      {{- $args := concat $container.args $own.args }}
      {{- if and $stages (eq $container.name "controller") }}
        {{- $args = append $args (printf "--stages=%s" (join "," $stages)) }}
      {{- end }}
      {{- $_ := set $object.spec "replicas" $own.replicas }}
      {{- $_ = set $container "image" $.Values.image }}
      {{- $_ = set $container "args" $args }}
      {{- $_ = set $container "resources" ($own.resources | default $container.resources) }}
      {{- $_ = set $container "volumeMounts" (concat $container.volumeMounts $.Values.volumeMounts) }}
      {{- $_ = set $pod "volumes" (concat $pod.volumes $.Values.volumes) }}
      {{- $_ = mergeOverwrite $pod $.Values.podSpec }}
    {{- end }}
    {{- if not (has $object.metadata.name $unused) }}
---
{{ toYaml $object }}
    {{- end }}
  {{- end }}
{{- end }}
