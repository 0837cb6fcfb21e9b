# It runs the image of the example web-service.yaml, with the same version and config.
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: mailer
spec:
  template: worker
  replicas: 2
  variables:
    app: api
    args: [work, --queue=mail]
    database: db
    cache: queue
