# It has an image and a version of its own. With `app` it would run again for each release of that.
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: import-products
spec:
  template: one-off-job
  version: 1.4.2
  variables:
    image: registry.example.com/shop
    args: [import, products]
    database: db
