# A travel agency as plain manifests: five services that are alike, and some that are not.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flights
  labels: {app: flights}
spec:
  selector:
    matchLabels: {app: flights}
  template:
    metadata:
      labels: {app: flights}
    spec:
      serviceAccountName: flights
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: server
          image: registry.example.com:5000/travel/flights:2.3.1
          ports: [{containerPort: 7001}]
          env:
            - {name: PORT, value: "7001"}
          readinessProbe: {grpc: {port: 7001}}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: flights
  labels: {app: flights}
spec:
  selector: {app: flights}
  ports: [{name: grpc, port: 7001, targetPort: 7001}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: flights}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotels
  labels: {app: hotels}
spec:
  selector:
    matchLabels: {app: hotels}
  template:
    metadata:
      labels: {app: hotels}
    spec:
      serviceAccountName: hotels
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: server
          image: registry.example.com:5000/travel/hotels:2.3.1
          ports: [{containerPort: 7002}]
          env:
            - {name: PORT, value: "7002"}
            - {name: CACHE, value: "cache:6379"}
          readinessProbe: {grpc: {port: 7002}}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: hotels
  labels: {app: hotels}
spec:
  selector: {app: hotels}
  ports: [{name: grpc, port: 80, targetPort: 7002}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hotels}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: booking
  labels: {app: booking}
spec:
  selector:
    matchLabels: {app: booking}
  template:
    metadata:
      labels: {app: booking}
    spec:
      serviceAccountName: booking
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: server
          image: registry.example.com:5000/travel/booking:2.3.1
          ports: [{containerPort: 7003}]
          env:
            - {name: PORT, value: "7003"}
            - {name: FLIGHTS, value: "flights:7001"}
            - {name: HOTELS, value: "hotels:80"}
          readinessProbe: {grpc: {port: 7003}, periodSeconds: 5}
          resources:
            requests: {cpu: 0.5, memory: 256Mi}
            limits: {memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: booking
  labels: {app: booking}
spec:
  selector: {app: booking}
  ports: [{name: grpc, port: 7003, targetPort: 7003}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: booking}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
  labels: {app: mailer}
spec:
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
    spec:
      serviceAccountName: mailer
      terminationGracePeriodSeconds: 5
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: server
          image: registry.example.com:5000/travel/mailer:2.3.1
          ports: [{containerPort: 7004}]
          env:
            - {name: PORT, value: "7004"}
            - {name: SUBJECT, value: "Your trip to {{ .City }}"}
          readinessProbe: {grpc: {port: 7004}}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: mailer
  labels: {app: mailer}
spec:
  selector: {app: mailer}
  ports: [{name: grpc, port: 7004, targetPort: 7004}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: mailer}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  labels: {app: billing}
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      serviceAccountName: billing
      securityContext: {runAsNonRoot: true, runAsUser: 1000}
      containers:
        - name: server
          image: registry.example.com:5000/travel/billing:1.10
          ports: [{containerPort: 7005}]
          env:
            - {name: PORT, value: "7005"}
            - {name: GATEWAY_TOKEN, value: "tok-4f9a77c1"}
          readinessProbe: {grpc: {port: 7005}}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: billing
  labels: {app: billing}
spec:
  selector: {app: billing}
  ports: [{name: grpc, port: 7005, targetPort: 7005}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: billing}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: site}
spec:
  replicas: 2
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      containers:
        - name: site
          image: registry.example.com:5000/travel/site:2.3.1
          args: ["--listen=$(POD_IP):8080", "--price=$$5", "--title={{ page }}"]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          envFrom: [{configMapRef: {name: agency}}]
          ports: [{name: http, containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: site}
spec:
  selector: {app: site}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata: {name: site-public}
spec:
  type: NodePort
  selector: {app: site}
  ports: [{port: 80, targetPort: http, nodePort: 30080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site}
spec:
  rules:
    - host: travel.example.com
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers:
        - name: valkey
          image: valkey/valkey
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: valkey-dump}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: valkey-dump}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: cache}
spec:
  selector: {app: cache}
  ports: [{port: 6379}]
---
apiVersion: v1
kind: Service
metadata: {name: weather}
spec: {type: ExternalName, externalName: weather.example.com}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: reminders}
spec:
  schedule: "0 7 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: remind
              image: registry.example.com:5000/travel/mailer:2.3.1
              args: [remind]
              envFrom: [{configMapRef: {name: agency}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agency}
data: {CURRENCY: EUR}
