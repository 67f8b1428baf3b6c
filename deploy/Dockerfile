# From the repository's root: docker build -f deploy/Dockerfile -t lusser .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md /src/
COPY tracer /src/tracer
COPY collector /src/collector
COPY dashboard /src/dashboard
COPY cli /src/cli
RUN python -m venv /opt/lusser && /opt/lusser/bin/pip install --no-cache-dir "/src[postgres]"

FROM python:3.13-slim
COPY --from=build /opt/lusser /opt/lusser
RUN useradd --create-home --uid 10001 lusser \
    && install -d -o lusser -m 700 /var/lib/lusser \
    && install -d -o lusser -m 755 /run/tokens
USER lusser
# The ports are named, so that the collector fails rather than move to one that is not published.
ENV PATH=/opt/lusser/bin:$PATH \
    LUSSER_HOME=/var/lib/lusser \
    LUSSER_HOST=0.0.0.0 \
    LUSSER_PORT=4318 \
    LUSSER_GRPC_PORT=4317 \
    LUSSER_DASHBOARD_PORT=8501
VOLUME /var/lib/lusser
EXPOSE 4317 4318 8501
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["lusser"]
CMD ["serve"]
