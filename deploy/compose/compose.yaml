# Run ./make-secrets.sh once, and put driftrounds.toml and its data in ./config. Ports open on loopback only.
name: driftrounds

services:
  driftrounds:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    image: driftrounds:0.3.0
    pull_policy: build
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    environment:
      DRIFTROUNDS_STORE_URL_FILE: /run/secrets/store_url
      DRIFTROUNDS_OPERATORS_FILE: /run/secrets/operators
      DRIFTROUNDS_VIEWERS_FILE: /run/secrets/viewers
      DRIFTROUNDS_ALERT_URLS_FILE: /run/secrets/alert_urls
      DRIFTROUNDS_ALLOWED_HOSTS: driftrounds
    secrets: [store_url, operators, viewers, alert_urls]
    volumes: ["./config:/etc/driftrounds:ro"]
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: driftrounds
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
    secrets: [postgres_password]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, driftrounds]
      interval: 5s
      retries: 20

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [prometheus_token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    secrets: [alertmanager_webhook]
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    secrets: [grafana_password]
    volumes:
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/driftrounds.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/driftrounds.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/driftrounds.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes: {postgres: {}, prometheus: {}, grafana: {}}

secrets:
  store_url: {file: secrets/store_url}
  operators: {file: secrets/operators}
  viewers: {file: secrets/viewers}
  alert_urls: {file: secrets/alert_urls}
  postgres_password: {file: secrets/postgres_password}
  prometheus_token: {file: secrets/prometheus_token}
  grafana_password: {file: secrets/grafana_password}
  alertmanager_webhook: {file: secrets/alertmanager_webhook}
