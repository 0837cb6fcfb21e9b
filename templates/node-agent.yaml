apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: node-agent
spec:
  description: One pod on each Linux node, with its node in NODE_NAME and NODE_IP. It has no access to the host.
  category: monitoring
  variables:
    image: {description: "The image without its tag, which is the version"}
    command: {type: array, items: string, default: [], description: In place of the image's entrypoint}
    args: {type: array, items: string, default: [], description: In place of the image's arguments}
    port: {type: integer, minimum: 1024, maximum: 65535, description: Where it serves its metrics}
    healthPath: {default: /metrics, pattern: ^/}
    tolerations:
      type: array
      default: []
      description: The taints of further nodes that it should run on
      properties:
        key: {pattern: .}
        effect: {default: NoSchedule, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
    resources:
      type: object
      properties:
        cpu: {type: quantity, default: 10m, description: Requested. There is no limit}
        memory: {type: quantity, default: 64Mi, minimum: 16Mi, description: Requested and the limit}
    user: {type: integer, default: 65532, minimum: 1, description: The user and group that it runs as}
    nodeSelector: {type: object, default: {}}
    pullSecret: {default: "", fromStack: pullSecret, description: The Secret for a private registry}
  config:
    # Every key of a Component's config becomes an environment variable.
    additionalKeys: ".*"
  runtime:
    kind: DaemonSet
    port: "{{ .Variables.port }}"
    portName: metrics
    strategy:
      rollingUpdate: {maxUnavailable: 10%}
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: "{{ .Variables.user }}"
        runAsGroup: "{{ .Variables.user }}"
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: '{{ merge (dict "kubernetes.io/os" "linux") .Variables.nodeSelector | toJson }}'
      tolerations: |-
        {{- $all := list }}
        {{- range .Variables.tolerations }}
          {{- $all = append $all (dict "key" .key "operator" "Exists" "effect" .effect) }}
        {{- end }}
        {{- toJson $all }}
      imagePullSecrets: '{{ with .Variables.pullSecret }}{{ list (dict "name" .) | toJson }}{{ end }}'
      containers:
        - name: agent
          image: "{{ .Variables.image }}:{{ .Version }}"
          command: "{{ toJson .Variables.command }}"
          args: "{{ toJson .Variables.args }}"
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: metrics, containerPort: "{{ .Port }}"}
          readinessProbe:
            httpGet: {path: "{{ .Variables.healthPath }}", port: metrics}
            timeoutSeconds: 5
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
