global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # Scrape this or the processor's own /metrics, never both: each sum would double.
  - job_name: otlp
    honor_labels: true
    static_configs:
      - targets: [collector:8889]
  - job_name: collector
    static_configs:
      - targets: [collector:8888]
