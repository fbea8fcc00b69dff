# For a Prometheus on docker-compose.yml's network. Each name resolves to all of its replicas.
global:
  scrape_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: agent-reach
    dns_sd_configs:
      - names: [control, ack, execution, validation, discovery, bridge, gateway]
        type: A
        port: 9464
