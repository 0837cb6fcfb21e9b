# It uses the examples postgresql.yaml and valkey.yaml.
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: api
spec:
  template: web-service
  version: 1.4.2
  variables:
    image: registry.example.com/shop
    args: [serve]
    migrate: [shop, migrate]
    database: db
    cache: queue
    autoscaling: {maxReplicas: 6}
  config:
    LOG_LEVEL: info
