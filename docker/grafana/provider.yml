apiVersion: 1
providers:
  - name: Meshcast
    type: file
    options:
      path: /etc/grafana/dashboards
