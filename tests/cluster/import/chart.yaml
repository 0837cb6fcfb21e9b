# A wiki with its database, in the shape that `helm template` gives: a random password, hooks, a test, nulls and blanks.
---
# Source: wiki/charts/db/templates/secret.yaml
apiVersion: v1
kind: Secret
metadata:
  name: kb-db
  labels: {app.kubernetes.io/managed-by: Helm}
data:
  username: d2lraQ==
  password: cTdYcDJMbTlUdzRa
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kb-db
  labels:
    app.kubernetes.io/instance: kb
    app.kubernetes.io/name: db
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/version: 17.2.0
    helm.sh/chart: db-3.1.0
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kb-db-scripts
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
data:
  start.sh: |
    #!/bin/sh
    export PGPASSWORD="$(cat /secret/password)"
    	exec postgres --port={{ .Port }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kb-db
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}
  policyTypes: [Ingress, Egress]
  egress: [{}]
  ingress: [{ports: [{port: 5432}]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kb-db
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}}
---
apiVersion: v1
kind: Service
metadata:
  name: kb-db-hl
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
  annotations:
spec:
  type: ClusterIP
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: tcp-db, port: 5432, targetPort: tcp-db}]
  selector: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}
---
apiVersion: v1
kind: Service
metadata:
  name: kb-db
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
spec:
  type: ClusterIP
  sessionAffinity: None
  ports: [{name: tcp-db, port: 5432, targetPort: tcp-db, nodePort: null}]
  selector: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kb-db
  labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db, app.kubernetes.io/managed-by: Helm}
spec:
  replicas: 1
  serviceName: kb-db-hl
  updateStrategy: {rollingUpdate: {}, type: RollingUpdate}
  selector: {matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}}
  template:
    metadata:
      name: kb-db
      labels:
        app.kubernetes.io/instance: kb
        app.kubernetes.io/name: db
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/version: 17.2.0
    spec:
      serviceAccountName: kb-db
      affinity:
        podAffinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm: {labelSelector: {matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: db}}, topologyKey: kubernetes.io/hostname}
        nodeAffinity:
      securityContext: {fsGroup: 1001, supplementalGroups: [], sysctls: []}
      hostNetwork: false
      containers:
        - name: db
          image: registry.example.com/charts/postgres:17.2.0
          imagePullPolicy: "IfNotPresent"
          securityContext: {runAsUser: 1001, capabilities: {drop: [ALL]}, seLinuxOptions: {}}
          env:
            - {name: ALLOW_EMPTY_PASSWORD, value: "no"}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: kb-db, key: password}}
          ports: [{name: tcp-db, containerPort: 5432}]
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: data, mountPath: /var/lib/db}
      volumes: [{name: scripts, configMap: {name: kb-db-scripts, defaultMode: 0755}}]
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: ["ReadWriteOnce"]
        resources: {requests: {storage: "8Gi"}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kb-wiki}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kb-wiki}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kb-wiki}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kb-wiki}
subjects: [{kind: ServiceAccount, name: kb-wiki}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kb-wiki-settings}
data:
  settings.ini: |
    [database]
    login = wiki/q7Xp2Lm9Tw4Z
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kb-wiki}
spec:
  replicas: 2
  minReadySeconds: 5
  selector:
    matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: wiki}
  template:
    metadata: {labels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: wiki}}
    spec:
      serviceAccountName: kb-wiki
      containers:
        - name: wiki
          image: registry.example.com/charts/wiki:5.0
          args: [serve]
          env:
            - {name: LOG, value: info}
            - {name: DATABASE_URL, value: "postgres://wiki:q7Xp2Lm9Tw4Z@kb-db/wiki"}
            - {name: LOG, value: debug}
          volumeMounts: [{name: settings, mountPath: /etc/wiki}]
          resources: {}
      volumes: [{name: settings, configMap: {name: kb-wiki-settings}}]
---
apiVersion: v1
kind: Service
metadata: {name: kb-wiki}
spec:
  ports: [{name: http, port: 80, targetPort: 3000}]
  selector: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: wiki}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: kb-wiki}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: kb-wiki}
  maxReplicas: 5
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: kb-wiki}
spec:
  selector: {matchLabels: {app.kubernetes.io/instance: kb, app.kubernetes.io/name: wiki}}
  podMetricsEndpoints: [{targetPort: 3000}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kb-migrate
  annotations: {helm.sh/hook: "post-install,pre-upgrade"}
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: migrate, image: "registry.example.com/charts/wiki:5.0", command: [wiki, migrate]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kb-cleanup
  annotations: {helm.sh/hook: pre-delete}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: cleanup, image: "busybox:1.37"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: kb-test-connection
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers: [{name: wget, image: "busybox:1.37", args: [wget, kb-wiki]}]
