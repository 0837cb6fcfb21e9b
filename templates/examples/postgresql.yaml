apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: db
spec:
  template: postgresql
  variables:
    database: shop
    parameters: {max_connections: 200}
  storage:
    data: {size: 20Gi}
---
# To dump now: kubectl annotate --overwrite component db-backup stackgate.dev/rerun="$(date +%s)"
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: db-backup
spec:
  template: postgresql-backup
  variables: {server: db, keep: 14}
