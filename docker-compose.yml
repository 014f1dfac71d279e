# TIDEFEED_WEB__TOKEN=$(openssl rand -hex 24) docker compose up
# Applications on this machine reach Kafka at localhost:9092, and HTTP at localhost:8080 with that token.
# Scale out with `--scale scorer=2`.
x-role: &role
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: &settings
    TIDEFEED_KAFKA__BOOTSTRAP: kafka:19092
    TIDEFEED_DATA: /data
  volumes:
    - models:/data
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: /opt/kafka/bin/kafka-cluster.sh cluster-id --bootstrap-server kafka:19092
      interval: 60s
      start_period: 120s
      start_interval: 3s

  intake:
    <<: *role
    command: worker intake
  streams:
    <<: *role
    command: worker streams
  scorer:
    <<: *role
    command: worker scorer
  trainer:
    <<: *role
    command: worker trainer
  web:
    <<: *role
    command: worker web
    ports:
      - 127.0.0.1:8080:8080
    environment:
      <<: *settings
      TIDEFEED_WEB__HOST: 0.0.0.0
      TIDEFEED_WEB__TOKEN: ${TIDEFEED_WEB__TOKEN:?set it to a long random text}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/readyz')"]
      start_period: 120s

volumes:
  kafka:
  models:
