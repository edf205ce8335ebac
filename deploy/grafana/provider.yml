apiVersion: 1
providers:
  - name: driftrounds
    type: file
    options: {path: /etc/grafana/dashboards}
