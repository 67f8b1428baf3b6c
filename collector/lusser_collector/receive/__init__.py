"""OTLP in: over HTTP and gRPC, as protobuf and as JSON."""
