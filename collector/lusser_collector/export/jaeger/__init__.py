"""Jaeger's query API over the history, which Grafana and Jaeger's own UI can read.

As in Jaeger, one span must meet a whole search, but a run's tags count for each of its spans. Risk
and scores take > or < before the number, and in quotes also >= and <=. The lists hold the 5,000
commonest span names, and in a large history may be 5 minutes old. The version 3 routes are for
Grafana's toggle `jaegerEnableGrpcEndpoint`. Jaeger's own UI works behind a proxy that sends /api/
here.
"""
