# The schema export beside a gateway, which finds the file `kubernetes` in /schemas.
# Replace both images with your own. A kubernetes-graphql-gateway also needs --format; see docs/schema-export.md.
apiVersion: v1
kind: Namespace
metadata:
  name: gateway
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gateway
  namespace: gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stackgate-schemas
rules:
  - nonResourceURLs: [/api, /api/*, /apis, /apis/*, /openapi/v3, /openapi/v3/*]
    verbs: [get]
  # These two are for --watch alone.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stackgate-schemas
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stackgate-schemas}
subjects:
  - {kind: ServiceAccount, name: gateway, namespace: gateway}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: gateway
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway}
    spec:
      serviceAccountName: gateway
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: schemas, emptyDir: {}}
      # One export first, so that the gateway never starts without a file.
      initContainers:
        - name: first-export
          image: &stackgate registry.example.com/stackgate:0.1.0
          args: [schemas, --dir=/schemas]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: schemas, mountPath: /schemas}
      containers:
        - name: gateway
          image: registry.example.com/gateway:1.0.0
          securityContext: *restricted
          volumeMounts:
            - {name: schemas, mountPath: /schemas, readOnly: true}
        - name: schemas
          image: *stackgate
          args: [schemas, --dir=/schemas, --watch]
          securityContext: *restricted
          volumeMounts:
            - {name: schemas, mountPath: /schemas}
