server:
  http_listen_port: 3200

distributor:
  # The default, 2048, would cut a step's arguments in the middle of their JSON.
  max_attribute_bytes: 65536
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
        http:
          endpoint: 0.0.0.0:4318

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
      # With the default, 2 minutes, a search by time misses a backlog or an imported history.
      ingestion_time_range_slack: 336h
    local:
      path: /var/tempo/blocks

# Past these limits Tempo discards spans and still answers OK. The defaults are 5 MB and 10,000.
overrides:
  defaults:
    global:
      max_bytes_per_trace: 200000000
    ingestion:
      max_traces_per_user: 1000000

usage_report:
  reporting_enabled: false
