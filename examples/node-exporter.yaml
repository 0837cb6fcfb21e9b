# An agent on every Linux node: Prometheus' node exporter. It sees the whole node, so its Template is kept to one
# namespace, which lets such pods in.
apiVersion: v1
kind: Namespace
metadata:
  name: node-agents
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: stackgate.dev/v1alpha1
kind: Template
metadata:
  name: node-exporter
spec:
  description: Serves the metrics of each node's hardware and kernel.
  category: monitoring
  version: v1.9.1
  namespaceSelector:
    kubernetes.io/metadata.name: node-agents
  runtime:
    kind: DaemonSet
    port: 9100
    portName: metrics
    # A ServiceMonitor can select the Service by this label.
    serviceLabels: {example.com/scrape: "true"}
    strategy:
      type: RollingUpdate
      rollingUpdate: {maxUnavailable: 10%}
    pod:
      automountServiceAccountToken: false
      hostNetwork: true
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      securityContext: {runAsUser: 65534, runAsNonRoot: true}
      containers:
        - name: node-exporter
          image: "quay.io/prometheus/node-exporter:{{ .Version }}"
          args: [--path.rootfs=/host, "--web.listen-address=:{{ .Port }}"]
          volumeMounts:
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
          readinessProbe:
            httpGet: {path: /, port: "{{ .Port }}"}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
      volumes:
        - name: root
          hostPath: {path: /}
---
apiVersion: stackgate.dev/v1alpha1
kind: Component
metadata:
  name: node-exporter
  namespace: node-agents
spec:
  template: node-exporter
