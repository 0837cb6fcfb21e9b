# Valkey with a primary and two replicas, each with a volume of its own. Write to cache-0.cache-peers, and read from
# any pod through the Service cache. There is no failover: while the first pod is down, nothing can be written.
apiVersion: v1
kind: Namespace
metadata:
  name: valkey
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: valkey
spec:
  description: Valkey, where the first pod is the primary and the others replicate it. The password is the key `auth`.
  category: database
  role: Resource
  version: "8.1.2"
  keys:
    # valkey-cli reads this variable too.
    - {name: auth, key: password, env: REDISCLI_AUTH}
  storage:
    - {name: data, size: 1Gi, mountPath: /data}
  runtime:
    kind: StatefulSet
    port: 6379
    portName: valkey
    disruptionBudget: {maxUnavailable: 1}
    pod:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: valkey
          image: "valkey/valkey:{{ .Version }}"
          command:
            - sh
            - -c
            - |
              if [ "$POD_NAME" != {{ .Name }}-0 ]; then
                set -- --replicaof {{ .Name }}-0.{{ .Name }}-peers {{ .Port }}
              fi
              exec valkey-server --port {{ .Port }} --dir /data --appendonly yes \
                --requirepass "$REDISCLI_AUTH" --masterauth "$REDISCLI_AUTH" \
                --replica-announce-ip "$POD_NAME.{{ .Name }}-peers" "$@"
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          readinessProbe:
            exec: {command: [sh, -c, "valkey-cli -p {{ .Port }} ping | grep -q PONG"]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: cache
  namespace: valkey
spec:
  template: valkey
  replicas: 3
