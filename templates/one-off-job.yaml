apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: one-off-job
spec:
  description: A task that runs once, and again whenever its version, variables or config change. It is not retried.
  category: backend
  variables:
    app: {type: component, default: "", description: "A web-service whose image, version and config it shares"}
    image: {default: "", description: "The image without its tag, if it is not the app's"}
    command: {type: array, items: string, default: [], description: In place of the image's entrypoint}
    args: {type: array, items: string, default: [], description: In place of the image's arguments}
    timeoutSeconds: {type: integer, default: 3600, minimum: 1, maximum: 86400, description: How long one try may take}
    database: {type: component, default: "", description: "A postgresql Component. Sets DATABASE_URL and the PG* variables"}
    cache: {type: component, default: "", description: A valkey-server Component. Sets REDIS_URL}
    secrets: {type: array, items: string, default: [], description: Secrets whose entries become environment variables}
    resources:
      type: object
      properties:
        cpu: {type: quantity, default: 100m, description: Requested. There is no limit}
        memory: {type: quantity, default: 256Mi, minimum: 16Mi, description: Requested and the limit}
    user: {type: integer, default: 65532, minimum: 1, description: The user and group that it runs as}
    nodeSelector: {type: object, default: {}}
    pullSecret: {default: "", fromStack: pullSecret, description: The Secret for a private registry}
  config:
    # Every key of a Component's config becomes an environment variable.
    additionalKeys: ".*"
  helpers:
    image: |-
      {{- if .Variables.image }}{{ .Variables.image }}
      {{- else if .Variables.app }}{{ .Variables.app.Outputs.image }}
      {{- else }}{{ fail "set the variable image, or app" }}
      {{- end }}
    env: |-
      {{- $env := list }}
      {{- with .Variables.database }}
        {{- $password := dict "name" .Keys.app.Secret "key" .Keys.app.Key }}
        {{- $url := printf "postgresql://%s:$(PGPASSWORD)@%s:%d/%s" .Outputs.user .Name .Port .Outputs.database }}
        {{- $env = concat $env (list
          (dict "name" "PGHOST" "value" .Name)
          (dict "name" "PGUSER" "value" .Outputs.user)
          (dict "name" "PGDATABASE" "value" .Outputs.database)
          (dict "name" "PGPASSWORD" "valueFrom" (dict "secretKeyRef" $password))
          (dict "name" "DATABASE_URL" "value" $url)) }}
      {{- end }}
      {{- with .Variables.cache }}
        {{- $password := dict "name" .Keys.auth.Secret "key" .Keys.auth.Key }}
        {{- $env = concat $env (list
          (dict "name" "REDIS_PASSWORD" "valueFrom" (dict "secretKeyRef" $password))
          (dict "name" "REDIS_URL" "value" (printf "redis://default:$(REDIS_PASSWORD)@%s:%d" .Name .Port))) }}
      {{- end }}
      {{- toJson $env }}
    envFrom: |-
      {{- $sources := list }}
      {{- range .Variables.secrets }}
        {{- $sources = append $sources (dict "secretRef" (dict "name" .)) }}
      {{- end }}
      {{- toJson $sources }}
  runtime:
    kind: Job
    job: {backoffLimit: 0}
    inherit: app
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: "{{ .Variables.user }}"
        runAsGroup: "{{ .Variables.user }}"
        seccompProfile: {type: RuntimeDefault}
      activeDeadlineSeconds: "{{ .Variables.timeoutSeconds }}"
      nodeSelector: "{{ toJson .Variables.nodeSelector }}"
      imagePullSecrets: '{{ with .Variables.pullSecret }}{{ list (dict "name" .) | toJson }}{{ end }}'
      containers:
        - name: app
          image: '{{ include "image" . }}:{{ .Version }}'
          command: "{{ toJson .Variables.command }}"
          args: "{{ toJson .Variables.args }}"
          env: '{{ include "env" . }}'
          envFrom: '{{ include "envFrom" . }}'
          resources:
            requests: {cpu: "{{ .Variables.resources.cpu }}", memory: "{{ .Variables.resources.memory }}"}
            limits: {memory: "{{ .Variables.resources.memory }}"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
