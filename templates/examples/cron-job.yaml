# It runs the image of the example web-service.yaml, with the same version and config.
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: nightly-report
spec:
  template: cron-job
  variables:
    app: api
    args: [report]
    schedule: "30 2 * * *"
    timeZone: Europe/Berlin
    database: db
