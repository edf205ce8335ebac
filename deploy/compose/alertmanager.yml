route:
  receiver: webhook
  group_by: [alertname, model]
  repeat_interval: 4d
receivers:
  - name: webhook
    webhook_configs:
      - url_file: /run/secrets/alertmanager_webhook
