apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: postgresql
spec:
  description: >-
    One PostgreSQL server with one database. Its owner has the database's name, and the key `app` for a password.
    The key `admin` is the superuser's. Add a postgresql-backup Component to each.
  category: database
  role: Resource
  version: "17.5"
  variables:
    database: {default: app, pattern: "^[a-z][a-z0-9_]{0,62}$", immutable: true}
    parameters: {type: object, default: {}, description: "Settings of the server, such as max_connections"}
    resources:
      type: object
      properties:
        cpu: {type: quantity, default: 250m, description: Requested. There is no limit}
        memory: {type: quantity, default: 512Mi, minimum: 256Mi, description: Requested and the limit}
    storageClass: {default: "", fromStack: storageClass, description: "If empty, the cluster's default"}
    nodeSelector: {type: object, default: {}}
  keys:
    - {name: admin, key: password, env: POSTGRES_PASSWORD}
    - {name: app, key: password, env: APP_PASSWORD}
  storage:
    - name: data
      size: 10Gi
      storageClassName: "{{ .Variables.storageClass }}"
      mountPath: /var/lib/postgresql/data
  config:
    env: false
    # The image runs what it finds here once, on an empty volume.
    mountPath: /docker-entrypoint-initdb.d
    files:
      database.sql: |
        {{- if has .Variables.database (list "postgres" "template0" "template1" "public" "none") }}
          {{- fail "PostgreSQL keeps this name for itself; choose another" }}
        {{- end -}}
        \getenv password APP_PASSWORD
        CREATE ROLE "{{ .Variables.database }}" LOGIN PASSWORD :'password';
        CREATE DATABASE "{{ .Variables.database }}" OWNER "{{ .Variables.database }}";
  runtime:
    kind: StatefulSet
    # A second pod would be a second server behind the same Service. This adds no annotation, and only refuses that.
    annotations: |-
      {{- if gt (default 1 .Replicas) 1 }}{{ fail "this server does not replicate; use 1 replica" }}{{ end }}
      {{- toJson dict }}
    port: 5432
    portName: postgres
    # The passwords are read only into an empty volume, so a restart for a new one would gain nothing.
    reload: false
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 120
      nodeSelector: "{{ toJson .Variables.nodeSelector }}"
      containers:
        - name: postgres
          image: "postgres:{{ .Version }}"
          args: |-
            {{- $args := list "postgres" }}
            {{- range $name, $value := .Variables.parameters }}
              {{- $args = concat $args (list "-c" (printf "%s=%v" $name $value)) }}
            {{- end }}
            {{- toJson $args }}
          env:
            # PostgreSQL must own its folder, and root owns the top of the volume.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: POSTGRES_INITDB_ARGS, value: --data-checksums}
          ports:
            - {name: postgres, containerPort: 5432}
          # Over TCP, since the server that sets up an empty volume answers on the socket.
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=postgres]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "{{ .Variables.resources.cpu }}", memory: "{{ .Variables.resources.memory }}"}
            limits: {memory: "{{ .Variables.resources.memory }}"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
  outputs:
    database: "{{ .Variables.database }}"
    user: "{{ .Variables.database }}"
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: postgresql-backup
spec:
  description: Dumps a postgresql Component's database on a schedule, to a volume of its own.
  category: database
  role: Resource
  variables:
    server: {type: component, template: postgresql}
    schedule: {default: "15 3 * * *"}
    timeZone: {default: Etc/UTC, fromStack: timeZone}
    keep: {type: integer, default: 7, minimum: 1, description: How many dumps are kept}
    resources:
      type: object
      properties:
        cpu: {type: quantity, default: 100m, description: Requested. There is no limit}
        memory: {type: quantity, default: 256Mi, minimum: 16Mi, description: Requested and the limit}
    storageClass: {default: "", fromStack: storageClass, description: "If empty, the cluster's default"}
  storage:
    - name: dumps
      size: 10Gi
      storageClassName: "{{ .Variables.storageClass }}"
      mountPath: /dumps
  config:
    mountPath: /scripts
    files:
      # Old dumps go only after a new one has been written and read back.
      backup.sh: |
        set -eu
        cd /dumps
        pg_dump --format=custom --file=partial
        pg_restore --file=/dev/null partial
        sync partial
        mv partial "$(date -u +%Y-%m-%dT%H%M%SZ).dump"
        ls -r *.dump | tail -n +{{ add1 .Variables.keep }} | xargs -r rm --
  runtime:
    kind: CronJob
    # It gets the server's passwords, and the server's version, so that pg_dump is never the older of the two.
    inherit: server
    schedule: "{{ .Variables.schedule }}"
    timeZone: "{{ .Variables.timeZone }}"
    job: {backoffLimit: 2, activeDeadlineSeconds: 21600}
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: backup
          image: "postgres:{{ .Version }}"
          command: [sh, /scripts/backup.sh]
          env:
            - {name: PGHOST, value: "{{ .Variables.server.Name }}"}
            - {name: PGDATABASE, value: "{{ .Variables.server.Outputs.database }}"}
            - {name: PGUSER, value: postgres}
            - {name: PGPASSWORD, value: $(POSTGRES_PASSWORD)}
          resources:
            requests: {cpu: "{{ .Variables.resources.cpu }}", memory: "{{ .Variables.resources.memory }}"}
            limits: {memory: "{{ .Variables.resources.memory }}"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
