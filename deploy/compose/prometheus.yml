global:
  scrape_interval: 1m
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: driftrounds
    authorization:
      credentials_file: /run/secrets/prometheus_token
    static_configs:
      - targets: ["driftrounds:8000"]
