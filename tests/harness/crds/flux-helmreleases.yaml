# Flux's HelmRelease, with any fields.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmreleases.helm.toolkit.fluxcd.io
spec:
  group: helm.toolkit.fluxcd.io
  scope: Namespaced
  names: {kind: HelmRelease, plural: helmreleases}
  versions:
    - name: v2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                chart: {type: object, x-kubernetes-preserve-unknown-fields: true}
                chartRef: {type: object, x-kubernetes-preserve-unknown-fields: true}
              x-kubernetes-validations:
                - {rule: "!has(self.chart) || !has(self.chartRef)", message: only one of chart and chartRef may be set}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
