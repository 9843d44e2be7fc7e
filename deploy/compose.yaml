# A three-node coordinator on one machine, and a job to try it with.
#
#   docker build -f deploy/Dockerfile -t waypost .
#   waypost secret new cluster.secret
#   export WAYPOST_SECRET="$(cat cluster.secret)"
#   docker compose -f deploy/compose.yaml up --detach --wait
#   docker compose -f deploy/compose.yaml run --rm train
name: waypost

x-waypost: &waypost
  image: waypost
  pull_policy: never
  environment: {WAYPOST_SECRET_FILE: /run/secrets/cluster}
  secrets: [cluster]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 130s

x-node: &node
  <<: *waypost
  restart: unless-stopped
  entrypoint: [waypost, coordinator, start, --dir=/var/lib/waypost/raft, "--peers=node0:7070,node1:7070,node2:7070"]
  healthcheck:
    test: [CMD, waypost, coordinator, status, "--coordinator=127.0.0.1:7070", --coordinator-timeout=3s]
    interval: 10s
    timeout: 8s

services:
  node0: {<<: *node, command: ["--advertise=node0:7070"], volumes: ["node0:/var/lib/waypost"]}
  node1: {<<: *node, command: ["--advertise=node1:7070"], volumes: ["node1:/var/lib/waypost"]}
  node2: {<<: *node, command: ["--advertise=node2:7070"], volumes: ["node2:/var/lib/waypost"]}
  train:
    <<: *waypost
    profiles: [job]
    command: [train, --out=/var/lib/waypost/run, --set=data.format=synthetic, "--coordinator=node0:7070,node1:7070,node2:7070"]
    volumes: ["checkpoints:/var/lib/waypost"]

volumes: {node0: {}, node1: {}, node2: {}, checkpoints: {}}

secrets:
  # A secret from a file would keep that file's owner and mode, which the image's user cannot read.
  cluster: {environment: WAYPOST_SECRET}
