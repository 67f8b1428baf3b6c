# Lusser with Prometheus and Grafana, on this machine's loopback only.
# docs/jaeger-and-grafana.md says how to use it, and what has and has not been run.
name: lusser

x-lusser: &lusser
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  volumes:
    - home:/var/lib/lusser
    - tokens:/run/tokens

services:
  # A collector that listens beyond loopback needs a token from every caller.
  tokens:
    <<: *lusser
    entrypoint: [sh, -c]
    command:
      - >-
        for name in prometheus grafana; do test -s /run/tokens/$$name || {
        lusser token remove $$name 2>/dev/null;
        lusser token add $$name --rights read >/run/tokens/$$name; } || exit; done
    healthcheck:
      disable: true

  lusser:
    <<: *lusser
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:8501:8501
    depends_on:
      tokens:
        condition: service_completed_successfully
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - tokens:/run/tokens:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    depends_on:
      tokens:
        condition: service_completed_successfully
    restart: unless-stopped

  grafana: # first sign-in: admin, admin
    image: grafana/grafana:12.1.0
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources/lusser.yaml:/etc/grafana/provisioning/datasources/lusser.yaml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - tokens:/run/tokens:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      tokens:
        condition: service_completed_successfully
    restart: unless-stopped

volumes:
  home:
  tokens:
  prometheus:
  grafana:
