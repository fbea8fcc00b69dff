# Agents connect by amqps:// only: docker compose -f docker-compose.yml -f infra/compose.tls.yml up
services:
  rabbitmq:
    volumes:
      - ./infra/rabbitmq/tls.conf:/etc/rabbitmq/conf.d/30-tls.conf:ro
      - ${TLS_FOLDER:?Name the folder that holds server.crt and server.key}:/etc/rabbitmq/tls:ro
    ports: !override
      - ${REACH_BIND:-127.0.0.1}:5671:5671
  control:
    environment:
      REACH_PUBLIC_AMQP_URL: ${REACH_PUBLIC_AMQP_URL:-amqps://${REACH_HOST:-localhost}:5671/}
