apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: static-site
spec:
  description: Files served by nginx. Build the image FROM nginxinc/nginx-unprivileged, with the site in /usr/share/nginx/html.
  category: frontend
  variables:
    image: {description: "The image without its tag, which is the version"}
    singlePage: {type: boolean, default: false, description: Whether a path with no file gets index.html}
    redirects:
      type: array
      default: []
      # The patterns keep a value from adding to nginx's configuration.
      properties:
        from: {pattern: '^/[A-Za-z0-9._~%/-]*$'}
        to: {pattern: '^(/|https://)[A-Za-z0-9._~%/?&=:-]*$'}
        status: {type: integer, default: 301, enum: [301, 302, 307, 308]}
    resources:
      type: object
      properties:
        cpu: {type: quantity, default: 10m, description: Requested. There is no limit}
        memory: {type: quantity, default: 64Mi, minimum: 16Mi, description: Requested and the limit}
    nodeSelector: {type: object, default: {}}
    pullSecret: {default: "", fromStack: pullSecret, description: The Secret for a private registry}
  config:
    env: false
    mountPath: /etc/nginx/conf.d
    files:
      default.conf: |
        server {
          listen 8080;
          root /usr/share/nginx/html;
          server_tokens off;
          # A redirect must not name the pod's own port.
          absolute_redirect off;
          gzip on;
          gzip_types text/css application/javascript application/json image/svg+xml;
          add_header X-Content-Type-Options nosniff always;

          location = /healthz {
            access_log off;
            return 204;
          }
          {{- range .Variables.redirects }}
          location = {{ .from }} {
            return {{ .status }} {{ .to }};
          }
          {{- end }}
          location / {
            try_files $uri $uri/ {{ ternary "/index.html" "=404" .Variables.singlePage }};
          }
        }
  runtime:
    port: 80
    targetPort: http
    portName: http
    expose: [Ingress]
    disruptionBudget: {maxUnavailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow}
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 101
        runAsGroup: 101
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
        - name: nginx
          image: "{{ .Variables.image }}:{{ .Version }}"
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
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
  outputs:
    url: "http://{{ .Name }}.{{ .Namespace }}.svc"
