apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: queue
spec:
  template: valkey-server
  variables: {memoryMiB: 512}
