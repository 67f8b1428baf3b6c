# Lusser with Jaeger, Tempo, Prometheus and Grafana, on this machine's loopback only.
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
  # A collector that listens beyond loopback needs a token from every caller, Prometheus too.
  tokens:
    <<: *lusser
    entrypoint: [sh, -c]
    command:
      - >-
        test -s /run/tokens/prometheus || {
        lusser token remove prometheus 2>/dev/null;
        lusser token add prometheus --rights read >/run/tokens/prometheus; }
    healthcheck:
      disable: true

  lusser:
    <<: *lusser
    environment:
      LUSSER_FORWARD: http://jaeger:4318 grpc://tempo:4317
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
      - 127.0.0.1:8501:8501
    depends_on:
      tokens:
        condition: service_completed_successfully
    stop_grace_period: 30s
    restart: unless-stopped

  jaeger: # keeps its traces in memory
    image: jaegertracing/jaeger:2.10.0
    ports:
      - 127.0.0.1:16686:16686
    restart: unless-stopped

  tempo:
    image: grafana/tempo:2.8.2
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo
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
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  home:
  tokens:
  tempo:
  prometheus:
  grafana:
