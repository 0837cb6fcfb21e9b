version: "1.27"
replicas: 1
workers: 2
memory: 128Mi
config:
  log.level: info
  greeting: hello
# To render several instances in one release, list their names.
instances: []
