apiVersion: 1

providers:
  - name: Lusser
    type: file
    options:
      path: /etc/grafana/dashboards
