# A scheduler and two workers on one machine, sharing the folder in DTREE_DATA as /data.
#   export DTREE_DATA=$PWD/dtree-demo
#   docker compose -f deploy/compose.yaml up --build --detach
#   docker compose -f deploy/compose.yaml run --rm --user "$(id -u)" fit
name: dtree

x-dtree: &dtree
  image: dtree:0.1.0
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  scheduler:
    <<: *dtree
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [dask, scheduler, --no-dashboard]
    # Whoever can reach this port can run code on the cluster.
    ports: ["127.0.0.1:8786:8786"]
    volumes: [/tmp]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8787/health")
      interval: 5s

  worker:
    <<: *dtree
    # Dask takes its threads and memory from the limits below.
    command: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    restart: on-failure
    depends_on:
      scheduler: {condition: service_healthy}
    volumes:
      - ${DTREE_DATA:?Name the folder of your data}:/data:ro
      - /tmp  # A disk, for what does not fit in memory.
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "2", memory: 4G}

  fit:
    <<: *dtree
    profiles: [client]
    command:
      - dtree
      - fit
      - /data/loans.parquet
      - --target=status
      - --output=/data/loans.dtree
      - --scheduler=tcp://scheduler:8786
    depends_on: [worker]
    volumes:
      - ${DTREE_DATA:?Name the folder of your data}:/data
      - /tmp
