name: meshcast

x-meshcast: &meshcast
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    MESHCAST_BROKER: kafka:19092
    # These pass through from your shell, or from docker/.env, when set.
    MESHCAST_TOPIC_PREFIX:
    MESHCAST_WINDOW_S:
    MESHCAST_GRACE_S:
    MESHCAST_INTERFACES:
    MESHCAST_MESH_INTERFACES:
    MESHCAST_METRICS_ROUTERS:
    MESHCAST_METRICS_LINKS:
    MESHCAST_METRICS_ALERTS:
    MESHCAST_MODEL:
    MESHCAST_COMPRESSION:
  depends_on:
    kafka:
      condition: service_healthy
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: &rotated
    driver: local

x-monitoring: &monitoring
  profiles: [monitoring]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: *rotated

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_MESSAGE_TIMESTAMP_TYPE: LogAppendTime
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 60s
    stop_grace_period: 60s
    restart: unless-stopped
    logging: *rotated

  worker:
    <<: *meshcast
    ports: ["127.0.0.1:6066:6066"]
    volumes: ["worker:/data"]
    stop_grace_period: 30s

  simulator:
    <<: *meshcast
    profiles: [simulator]
    command: [meshcast, simulate, --live, --mesh, simulated]
    healthcheck:
      disable: true

  prometheus:
    <<: *monitoring
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  alertmanager:
    <<: *monitoring
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro", "alertmanager:/alertmanager"]

  grafana:
    <<: *monitoring
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/meshcast.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/meshcast.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/meshcast.yml:ro
      - ./grafana/meshcast.json:/etc/grafana/dashboards/meshcast.json:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  worker:
  prometheus:
  alertmanager:
  grafana:
