# Prometheus can ask each of these pods whether an address can be reached from its node.
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: prober
spec:
  template: node-agent
  version: v0.27.0
  variables:
    image: quay.io/prometheus/blackbox-exporter
    port: 9115
    healthPath: /-/healthy
