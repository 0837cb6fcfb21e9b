apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: valkey-server
spec:
  description: One Valkey server, as a cache or a queue. Its password is the key `auth`.
  category: database
  role: Resource
  version: "8.1.2"
  variables:
    memoryMiB: {type: integer, default: 256, minimum: 64, description: "The pod's memory, of which the data may take 60%"}
    cpu: {type: quantity, default: 50m, description: Requested. There is no limit}
    whenFull:
      default: noeviction
      enum: [noeviction, allkeys-lru, allkeys-lfu, volatile-lru, volatile-ttl]
      description: Use noeviction for a queue and allkeys-lru for a cache
    persist: {type: boolean, default: true, immutable: true, description: Whether the data survives a restart}
    storageClass: {default: "", fromStack: storageClass, description: "If empty, the cluster's default"}
    nodeSelector: {type: object, default: {}}
  keys:
    # valkey-cli reads this variable too.
    - {name: auth, key: password, env: REDISCLI_AUTH}
  storage:
    - name: data
      size: 1Gi
      storageClassName: "{{ .Variables.storageClass }}"
      mountPath: /data
  runtime:
    kind: StatefulSet
    # A second pod would be a second server behind the same Service. This adds no annotation, and only refuses that.
    annotations: |-
      {{- if gt (default 1 .Replicas) 1 }}{{ fail "this server does not replicate; use 1 replica" }}{{ end }}
      {{- toJson dict }}
    port: 6379
    portName: valkey
    pod:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: "{{ toJson .Variables.nodeSelector }}"
      containers:
        - name: valkey
          image: "valkey/valkey:{{ .Version }}"
          command: [valkey-server]
          args:
            - --dir
            - /data
            - --requirepass
            - $(REDISCLI_AUTH)
            - --save
            - ""
            - --appendonly
            - '{{ ternary "yes" "no" .Variables.persist }}'
            # The rest of the memory is for connections, and for the copy that rewrites the log.
            - --maxmemory
            - "{{ mulf .Variables.memoryMiB 0.6 | floor }}mb"
            - --maxmemory-policy
            - "{{ .Variables.whenFull }}"
          ports:
            - {name: valkey, containerPort: 6379}
          # While it loads its data, it answers with an error and valkey-cli still succeeds.
          readinessProbe:
            exec: {command: [sh, -c, valkey-cli ping | grep -q PONG]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "{{ .Variables.cpu }}", memory: "{{ .Variables.memoryMiB }}Mi"}
            limits: {memory: "{{ .Variables.memoryMiB }}Mi"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
