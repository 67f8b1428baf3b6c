"""Jaeger's query API over the history, which Grafana and Jaeger's own UI can read."""
