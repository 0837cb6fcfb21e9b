image:
  # There is no public image: build one, push it, and name it here.
  repository: localhost/stackgate
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: ""
# Such as [{name: registry}].
imagePullSecrets: []

replicas: 2

# Who issues the serving certificate: self, or cert-manager, which must be installed already.
tls: self

crds:
  # Install and upgrade the CRDs with the release. They stay when it is uninstalled, or when this is turned off.
  install: true

# The groups that may read Templates, and so any defaults of secret config in them.
templateReaders: ["system:authenticated"]

# Further flags for `stackgate serve`, such as --host-path-root=/srv/stackgate.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 512Mi

# Where the cluster picks the ids, as OpenShift does, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
