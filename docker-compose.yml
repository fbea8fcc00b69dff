# RabbitMQ, MongoDB, Qdrant, the pools and the gateway on one host. See docs/deployment.md.
name: agent-reach

x-settings: &settings
  REACH_SECRET: ${REACH_SECRET:?Write a .env file first, as docs/deployment.md shows}
  REACH_AMQP_URL: amqp://reach.broker:${RABBITMQ_PASSWORD:?}@rabbitmq:5672/
  REACH_MANAGEMENT_URL: http://rabbitmq:15672
  REACH_MONGO_URL: mongodb://reach.broker:${MONGODB_PASSWORD:?}@mongodb:27017/?authSource=admin
  REACH_QDRANT_URL: http://qdrant:6333
  REACH_QDRANT_API_KEY: ${QDRANT_API_KEY:?}
  REACH_PUBLIC_AMQP_URL: ${REACH_PUBLIC_AMQP_URL:-amqp://${REACH_HOST:-localhost}:5672/}
  REACH_GATEWAY_URL: ${REACH_GATEWAY_URL:-http://${REACH_HOST:-localhost}:8080}
  REACH_METRICS_HOST: 0.0.0.0
  REACH_METRICS_PORT: "9464"

x-process: &process
  build: {context: ., dockerfile: infra/Dockerfile}
  environment: *settings
  env_file:
    - {path: reach.env, required: false}
  volumes: [state:/var/lib/reach, cache:/var/cache/reach]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 35s
  depends_on: &servers
    rabbitmq: {condition: service_healthy}
    mongodb: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client, os; c = http.client.HTTPConnection("127.0.0.1", os.environ["REACH_METRICS_PORT"]); c.request("GET", "/readyz"); exit(c.getresponse().status != 200)
    interval: 10s
    timeout: 10s
    start_period: 2m

services:
  control:
    <<: *process
    command: [python, -m, reach_workers, control]
  ack:
    <<: *process
    command: [python, -m, reach_workers, ack]
  execution:
    <<: *process
    command: [python, -m, reach_workers, execution]
  validation:
    <<: *process
    command: [python, -m, reach_workers, validation]
  discovery:
    <<: *process
    command: [python, -m, reach_workers, discovery]
    depends_on:
      <<: *servers
      qdrant: {condition: service_healthy}
      models: {condition: service_completed_successfully}
  bridge:
    <<: *process
    command: [python, -m, reach_workers, bridge]
    volumes: [state:/var/lib/reach, secrets:/var/lib/reach/secrets]
    depends_on: &control
      control: {condition: service_healthy}
  gateway:
    <<: *process
    command: [python, -m, reach_gateway]
    depends_on: *control
    environment:
      <<: *settings
      REACH_GATEWAY_HOST: 0.0.0.0
      REACH_OPERATOR_HOST: 0.0.0.0
      REACH_GATEWAY_ALLOWED_HOSTS: ${REACH_GATEWAY_ALLOWED_HOSTS:-gateway}
    ports:
      - ${REACH_BIND:-127.0.0.1}:${GATEWAY_PORTS:-8080}:8080
      - 127.0.0.1:${OPERATOR_PORTS:-8081}:8081
  models:
    <<: *process
    command: [python, -m, reach_broker.search.prepare]
    depends_on: {}
    healthcheck: {disable: true}
    restart: "no"

  rabbitmq:
    image: rabbitmq:4.2-management
    # The node's data is filed under its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: reach.broker
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    volumes: [rabbitmq:/var/lib/rabbitmq]
    ports:
      - ${REACH_BIND:-127.0.0.1}:5672:5672
    restart: unless-stopped
    healthcheck:
      # As root, a check during the first start would leave an Erlang cookie that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 10s
      timeout: 20s
      start_period: 1m
  mongodb:
    image: mongo:8.0
    environment:
      MONGO_INITDB_ROOT_USERNAME: reach.broker
      MONGO_INITDB_ROOT_PASSWORD: ${MONGODB_PASSWORD:?}
    volumes: [mongodb:/data/db]
    restart: unless-stopped
    healthcheck:
      # By name: while it creates its first user, the server listens on loopback only.
      test: [CMD, mongosh, --quiet, --host, mongodb, --eval, "db.adminCommand('ping')"]
      interval: 10s
      timeout: 20s
      start_period: 1m
  qdrant:
    image: qdrant/qdrant:v1.21.0
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY:?}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: [qdrant:/qdrant/storage]
    restart: unless-stopped
    healthcheck:
      # The image has no HTTP client.
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/6333"]
      interval: 10s
      start_period: 1m

volumes:
  state:
  cache:
  secrets:
  rabbitmq:
  mongodb:
  qdrant:
