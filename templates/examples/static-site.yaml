apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: site
spec:
  template: static-site
  version: 2.0.1
  replicas: 2
  variables:
    image: registry.example.com/shop-site
    singlePage: true
    redirects:
      - {from: /jobs, to: /about/careers}
