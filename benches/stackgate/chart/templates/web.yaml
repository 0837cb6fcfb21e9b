{{- range $name := .Values.instances | default (list .Release.Name) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  type: ClusterIP
  selector:
    stackgate.dev/component: {{ $name }}
  ports:
    - {name: main, port: 80, targetPort: 80, protocol: TCP}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-env
data:
  {{- range $key, $value := $.Values.config }}
  {{ $key | upper | replace "." "_" }}: {{ quote $value }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-config
data:
  config.yaml: |
    {{- toYaml $.Values.config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ $.Values.replicas }}
  strategy:
    type: RollingUpdate
  selector:
    matchLabels:
      stackgate.dev/component: {{ $name }}
  template:
    metadata:
      labels:
        stackgate.dev/component: {{ $name }}
      annotations:
        checksum/config: {{ toYaml $.Values.config | sha256sum }}
    spec:
      enableServiceLinks: false
      containers:
        - name: web
          image: "nginx:{{ $.Values.version }}"
          ports:
            - containerPort: 80
          env:
            - {name: WORKERS, value: {{ quote $.Values.workers }}}
          envFrom:
            - configMapRef: {name: {{ $name }}-env}
          resources:
            requests: {memory: {{ $.Values.memory }}}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/web, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-config}
{{- end }}
