"""The fields that we use of Envoy's ext-proc messages, and of gRPC's health checks.

Only numbers and wire types matter. So enums are integers here, maps are lists of entries, and
messages of one shape share a name. A field is its name, number and type; `*` repeats it.
"""

from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

FULL_DUPLEX_STREAMED = 4
OVERWRITE_IF_EXISTS_OR_ADD = 2
SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3

_SCHEMA = {
    "ProcessingRequest": (
        "request_headers 2 HttpHeaders",
        "response_headers 3 HttpHeaders",
        "request_body 4 HttpBody",
        "response_body 5 HttpBody",
        "request_trailers 6 Empty",
        "response_trailers 7 Empty",
        "metadata_context 8 Metadata",
        "protocol_config 11 ProtocolConfiguration",
    ),
    "ProcessingResponse": (
        "request_headers 1 PhaseResponse",
        "response_headers 2 PhaseResponse",
        "request_body 3 PhaseResponse",
        "response_body 4 PhaseResponse",
        "request_trailers 5 Empty",
        "response_trailers 6 Empty",
        "immediate_response 7 ImmediateResponse",
        "dynamic_metadata 8 Struct",
    ),
    "Empty": (),
    "ProtocolConfiguration": ("request_body_mode 1 int32", "response_body_mode 2 int32"),
    "HttpHeaders": ("headers 1 HeaderMap", "end_of_stream 3 bool"),
    "HttpBody": ("body 1 bytes", "end_of_stream 2 bool"),
    "HeaderMap": ("headers 1 *HeaderValue",),
    "HeaderValue": ("key 1 bytes", "value 2 bytes", "raw_value 3 bytes"),
    "PhaseResponse": ("response 1 CommonResponse",),
    "CommonResponse": (
        "header_mutation 2 HeaderMutation",
        "body_mutation 3 BodyMutation",
        "clear_route_cache 5 bool",
    ),
    "HeaderMutation": ("set_headers 1 *HeaderValueOption", "remove_headers 2 *bytes"),
    "HeaderValueOption": ("header 1 HeaderValue", "append_action 3 int32"),
    "BodyMutation": ("streamed_response 3 HttpBody",),
    "ImmediateResponse": (
        "status 1 HttpStatus",
        "headers 2 HeaderMutation",
        "body 3 bytes",
        "details 5 string",
    ),
    "HttpStatus": ("code 1 int32",),
    "Metadata": ("filter_metadata 1 *MetadataEntry",),
    "MetadataEntry": ("key 1 string", "value 2 Struct"),
    "Struct": ("fields 1 *StructEntry",),
    "StructEntry": ("key 1 string", "value 2 Value"),
    "Value": ("string_value 3 string", "struct_value 5 Struct", "list_value 6 ListValue"),
    "ListValue": ("values 1 *Value",),
    "HealthCheckRequest": ("service 1 string",),
    "HealthCheckResponse": ("status 1 int32",),
}


def _message_classes() -> dict[str, Any]:
    file = FileDescriptorProto(name="ext_proc.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            kind = kind.removeprefix("*")
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(FieldDescriptorProto, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _SCHEMA
    }


_CLASSES = _message_classes()
ProcessingRequest = _CLASSES["ProcessingRequest"]
ProcessingResponse = _CLASSES["ProcessingResponse"]
HealthCheckRequest = _CLASSES["HealthCheckRequest"]
HealthCheckResponse = _CLASSES["HealthCheckResponse"]
