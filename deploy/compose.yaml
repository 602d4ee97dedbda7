# echo "LOOPFUSE_SECRET=$(openssl rand -hex 32)" > deploy/.env
# docker compose -f deploy/compose.yaml up --build
#
# Ports are published on this machine's loopback only. An agent joins the `loopfuse` network, so
# that the processor can reach its kill switch: see docs/deployment.md.
name: loopfuse

services:
  loopfuse:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: loopfuse:0.1.0
    environment:
      # With none, the processor refuses to start and says how to make one.
      LOOPFUSE_SECRET: ${LOOPFUSE_SECRET:-}
      LOOPFUSE_RECEIVER_TOKEN: ${LOOPFUSE_RECEIVER_TOKEN:-}
      LOOPFUSE_WEBHOOK: ${LOOPFUSE_WEBHOOK:-}
      LOOPFUSE_ALLOWED_NETWORKS: &subnet ${LOOPFUSE_SUBNET:-172.29.43.0/24}
      LOOPFUSE_ALLOWED_HOSTS: loopfuse
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
      OTEL_METRIC_EXPORT_INTERVAL: "15000"
    ports: ["127.0.0.1:4319:4319"]
    volumes: ["loopfuse:/var/lib/loopfuse"]
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector-contrib:0.166.0
    command: [--config=/etc/collector/collector.yaml]
    environment:
      COLLECTOR_HOST: 0.0.0.0
      LOOPFUSE_RECEIVER_TOKEN: ${LOOPFUSE_RECEIVER_TOKEN:-}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector:/etc/collector:ro"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and there is no administrator with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/loopfuse.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

networks:
  default:
    name: loopfuse
    ipam:
      config:
        - subnet: *subnet

volumes:
  loopfuse:
  prometheus:
