# It needs Flux, and in this namespace a HelmRepository and the ServiceAccount that installs charts:
#   flux create source helm podinfo --url=oci://ghcr.io/stefanprodan/charts --namespace=NAMESPACE
#   kubectl create serviceaccount helm-deployer
#   kubectl create rolebinding helm-deployer --clusterrole=edit --serviceaccount=NAMESPACE:helm-deployer
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: podinfo
spec:
  template: helm-release
  version: 6.9.0
  variables:
    repository: podinfo
    chart: podinfo
    values:
      replicaCount: 2
      ui: {message: Hello}
