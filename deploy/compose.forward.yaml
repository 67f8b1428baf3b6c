# An addition to compose.yaml: Jaeger and Tempo, each with a copy of every span.
services:
  lusser:
    environment:
      LUSSER_FORWARD: http://jaeger:4318 grpc://tempo:4317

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

  grafana:
    volumes:
      - ./grafana/tempo.yaml:/etc/grafana/provisioning/datasources/tempo.yaml:ro

volumes:
  tempo:
