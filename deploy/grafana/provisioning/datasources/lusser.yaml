apiVersion: 1

datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
  - name: Lusser # the collector answers as Jaeger does
    uid: lusser
    type: jaeger
    access: proxy
    url: http://lusser:4318
    jsonData:
      httpHeaderName1: Authorization
    secureJsonData:
      httpHeaderValue1: Bearer $__file{/run/tokens/grafana}
