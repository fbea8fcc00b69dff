"""The one AMQP link that every process uses."""
