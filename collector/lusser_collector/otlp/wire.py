"""OTLP's trace request, redeclared so that its parts stay bytes until they are asked for.

Equal attributes are then equal bytes, which can be decoded and redacted once a request instead
of once a span. And a fault in one span, such as broken UTF-8, does not fail the whole parse.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.trace.v1 import trace_pb2

_Field = descriptor_pb2.FieldDescriptorProto
_ELSEWHERE = (".opentelemetry.proto.common.", ".opentelemetry.proto.resource.")


def _flatten(message: descriptor_pb2.DescriptorProto) -> None:
    for field in message.field:
        if field.type == _Field.TYPE_STRING or field.type_name.startswith(_ELSEWHERE):
            field.type = _Field.TYPE_BYTES
            field.ClearField("type_name")
    for nested in message.nested_type:
        _flatten(nested)


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto.FromString(trace_pb2.DESCRIPTOR.serialized_pb)
    del file.dependency[:]
    for message in file.message_type:
        _flatten(message)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    # On the wire, TracesData and ExportTraceServiceRequest are the same.
    name = trace_pb2.TracesData.DESCRIPTOR.full_name
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


FlatRequest = _declare()
