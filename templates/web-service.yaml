apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: web-service
spec:
  description: An HTTP service. It can migrate its database before each release, scale by CPU, and have an Ingress.
  category: backend
  variables:
    image: {description: "The image without its tag, which is the version"}
    command: {type: array, items: string, default: [], description: In place of the image's entrypoint}
    args: {type: array, items: string, default: [], description: In place of the image's arguments}
    port: {type: integer, default: 8080, minimum: 1024, maximum: 65535, description: Where it listens. The Service has port 80}
    health:
      type: object
      properties:
        path: {default: /healthz, pattern: ^/, description: Answers with 2xx when the pod can serve}
        startupSeconds: {type: integer, default: 120, minimum: 10, maximum: 540, description: How long it may take to start}
    migrate: {type: array, items: string, default: [], description: A command that must succeed before the pods change}
    autoscaling:
      type: object
      properties:
        minReplicas: {type: integer, default: 2, minimum: 1}
        maxReplicas: {type: integer, default: 0, minimum: 0, maximum: 100, description: 0 turns autoscaling off}
        cpuPercent: {type: integer, default: 70, minimum: 1, description: The share of its requested CPU that a pod should use}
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
  hooks:
    - name: migrate
      when: BeforeRollout
      condition: "{{ not (empty .Variables.migrate) }}"
      container:
        command: "{{ toJson .Variables.migrate }}"
        args: []
  runtime:
    port: 80
    targetPort: http
    portName: http
    expose: [Ingress]
    strategy:
      rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    disruptionBudget: {maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: "{{ .Variables.user }}"
        runAsGroup: "{{ .Variables.user }}"
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: "{{ toJson .Variables.nodeSelector }}"
      imagePullSecrets: '{{ with .Variables.pullSecret }}{{ list (dict "name" .) | toJson }}{{ end }}'
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {stackgate.dev/component: "{{ .Name }}"}
      containers:
        - name: app
          image: "{{ .Variables.image }}:{{ .Version }}"
          command: "{{ toJson .Variables.command }}"
          args: "{{ toJson .Variables.args }}"
          env: '{{ include "env" . }}'
          envFrom: '{{ include "envFrom" . }}'
          ports:
            - {name: http, containerPort: "{{ .Variables.port }}"}
          startupProbe:
            httpGet: {path: "{{ .Variables.health.path }}", port: http}
            periodSeconds: 2
            failureThreshold: "{{ div .Variables.health.startupSeconds 2 }}"
          readinessProbe:
            httpGet: {path: "{{ .Variables.health.path }}", port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Only the port is tried, so that an outage of the database restarts no pod.
          livenessProbe:
            tcpSocket: {port: http}
          # A pod goes on serving while load balancers learn that it is leaving.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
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
  resources:
    - name: autoscaler
      condition: "{{ gt .Variables.autoscaling.maxReplicas 0 }}"
      after: [workload]
      object:
        apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        spec:
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: "{{ .Name }}"}
          minReplicas: "{{ .Variables.autoscaling.minReplicas }}"
          maxReplicas: "{{ .Variables.autoscaling.maxReplicas }}"
          metrics:
            - type: Resource
              resource:
                name: cpu
                target: {type: Utilization, averageUtilization: "{{ .Variables.autoscaling.cpuPercent }}"}
  outputs:
    image: "{{ .Variables.image }}"
    url: "http://{{ .Name }}.{{ .Namespace }}.svc"
