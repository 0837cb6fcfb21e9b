# A whole application: PostgreSQL with a nightly dump, and a web tier, workers and a daily task that share one config.
# To release, change the Stack's version. The migration runs first, then the web tier rolls, and then the others.
apiVersion: v1
kind: Namespace
metadata:
  name: forum
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: stackgate.dev/v1alpha1
kind: Stack
metadata:
  name: forum
spec:
  version: "3.1"
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: forum-db
spec:
  description: One PostgreSQL server. The password of the user `postgres` is the key `admin`.
  category: database
  role: Resource
  version: "17.5"
  keys:
    - {name: admin, key: password, env: POSTGRES_PASSWORD}
  storage:
    - {name: data, size: 5Gi, mountPath: /var/lib/postgresql/data}
  runtime:
    kind: StatefulSet
    port: 5432
    portName: postgres
    # The image reads the password only into an empty volume, so a restart for a new one would gain nothing.
    reload: false
    pod:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: postgres
          image: "postgres:{{ .Version }}"
          env:
            # PostgreSQL must own its folder, and root owns the top of the volume.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          # Over TCP, since the server that sets up an empty volume answers on the socket.
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: forum-dump
spec:
  description: Dumps a database every night, and keeps one dump for each day of the week.
  category: database
  role: Resource
  variables:
    db: {type: component, template: forum-db}
  storage:
    - {name: dumps, size: 5Gi, mountPath: /dumps}
  runtime:
    kind: CronJob
    # It gets the server's password, and the server's version, so that pg_dump is never the older of the two.
    inherit: db
    schedule: "15 3 * * *"
    timeZone: Etc/UTC
    job: {backoffLimit: 2, activeDeadlineSeconds: 3600}
    pod:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: dump
          image: "postgres:{{ .Version }}"
          # A dump that fails half way must not replace a good one.
          command: [sh, -c, "pg_dump --file=/dumps/partial && mv /dumps/partial /dumps/`date +%A`.sql"]
          env:
            - {name: PGHOST, value: "{{ .Variables.db.Name }}"}
            - {name: PGUSER, value: postgres}
            - {name: PGPASSWORD, value: $(POSTGRES_PASSWORD)}
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: forum-web
spec:
  description: The forum's web tier. It holds the config and keys of the whole application, and migrates its database.
  category: frontend
  variables:
    db: {type: component, template: forum-db}
  config:
    defaults:
      database.host: "{{ .Variables.db.Name }}"
      database.port: "{{ .Variables.db.Port }}"
      motto: hello
  keys:
    - {name: database, key: password, env: DATABASE_PASSWORD}
    - {name: session, env: SESSION_SECRET}
  hooks:
    - name: migrate
      when: BeforeRollout
      backoffLimit: 1
      container: {args: [migrate]}
  runtime:
    port: 80
    targetPort: 3000
    portName: http
    pod:
      automountServiceAccountToken: false
      containers:
        - name: web
          image: "registry.example.com/forum:{{ .Version }}"
          args: [serve]
          readinessProbe:
            httpGet: {path: /health, port: "{{ .TargetPort }}"}
            periodSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: forum-worker
spec:
  description: Works off the forum's queue.
  category: backend
  variables:
    app: {type: component, template: forum-web}
  runtime:
    inherit: app
    pod:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: "registry.example.com/forum:{{ .Version }}"
          args: [work]
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: forum-task
spec:
  description: Runs one of the forum's tasks on a schedule.
  category: backend
  variables:
    app: {type: component, template: forum-web}
    schedule: {type: string}
    task: {type: string, enum: [digest, prune]}
  runtime:
    kind: CronJob
    inherit: app
    schedule: "{{ .Variables.schedule }}"
    pod:
      automountServiceAccountToken: false
      containers:
        - name: task
          image: "registry.example.com/forum:{{ .Version }}"
          args: ["{{ .Variables.task }}"]
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: db
  namespace: forum
spec:
  template: forum-db
---
# To dump now: kubectl -n forum annotate --overwrite component dump stackgate.dev/rerun="$(date +%s)"
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: dump
  namespace: forum
spec:
  template: forum-dump
  variables: {db: db}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: web
  namespace: forum
spec:
  template: forum-web
  replicas: 2
  variables: {db: db}
  keys:
    database:
      secretRef: {name: db-admin, key: password}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: worker
  namespace: forum
spec:
  template: forum-worker
  variables: {app: web}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: digest
  namespace: forum
spec:
  template: forum-task
  variables: {app: web, schedule: "30 2 * * *", task: digest}
