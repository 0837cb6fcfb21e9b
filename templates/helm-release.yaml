# Lets Stackgate make HelmReleases.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stackgate-for-helm-release
  labels:
    stackgate.dev/aggregate-to-controller: "true"
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: helm-release
spec:
  description: >-
    A chart that Flux installs, in the Component's version, as the namespace's ServiceAccount helm-deployer.
    Deleting the Component uninstalls the chart, with any claims that the chart made.
  # A Resource does not take its Stack's version, which is that of an application and not of a chart.
  role: Resource
  variables:
    repository: {description: A HelmRepository in the Component's namespace}
    chart: {description: The chart's name in that repository}
    values: {type: object, default: {}}
    secretValues: {type: array, items: string, default: [], description: Secrets with more values under the key values.yaml}
  resources:
    - name: release
      retain: false
      object:
        apiVersion: helm.toolkit.fluxcd.io/v2
        kind: HelmRelease
        metadata:
          name: "{{ .Name }}"
        spec:
          interval: 10m
          serviceAccountName: helm-deployer
          chart:
            spec:
              chart: "{{ .Variables.chart }}"
              version: "{{ .Version }}"
              sourceRef: {kind: HelmRepository, name: "{{ .Variables.repository }}"}
          driftDetection: {mode: enabled}
          install:
            remediation: {retries: 3}
          upgrade:
            remediation: {retries: 3}
          values: "{{ toJson .Variables.values }}"
          valuesFrom: |-
            {{- $sources := list }}
            {{- range .Variables.secretValues }}
              {{- $sources = append $sources (dict "kind" "Secret" "name" .) }}
            {{- end }}
            {{- toJson $sources }}
