"""A gateway's side of ext-proc: gRPC's own client with Envoy's own messages."""

import grpc
from envoy.service.ext_proc.v3 import external_processor_pb2 as pb
from envoy.service.ext_proc.v3.external_processor_pb2_grpc import ExternalProcessorStub

FULL_DUPLEX = {"request_body_mode": 4, "response_body_mode": 4}


def open_channel(port, authority=None):
    """With TLS if it is given the PEM of an authority, which must vouch for `localhost`."""
    target = f"127.0.0.1:{port}"
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if authority is None:
        return grpc.aio.insecure_channel(target, options)
    options.append(("grpc.ssl_target_name_override", "localhost"))
    return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(authority), options)


def _headers(headers, end):
    pairs = [{"key": name, "raw_value": value.encode()} for name, value in headers.items()]
    return {"headers": {"headers": pairs}, "end_of_stream": end}


def headers_set(mutation):
    return {each.header.key: each.header.raw_value.decode() for each in mutation.set_headers}


class GatewayCall:
    """One HTTP request. After `answer`, it has a `refusal` or a `destination`."""

    refusal = destination = None

    def __init__(self, channel):
        self.stream = ExternalProcessorStub(channel).Process(timeout=60)

    async def write(self, **fields):
        await self.stream.write(pb.ProcessingRequest(**fields))

    async def send(self, body, path="/v1/completions", headers=(), subset=None, trailers=False):
        """`body` is bytes, a list of pieces, or None for a GET."""
        head = {":method": "GET" if body is None else "POST", ":path": path, **dict(headers)}
        first = pb.ProcessingRequest(
            request_headers=_headers(head, body is None), protocol_config=FULL_DUPLEX
        )
        if subset is not None:
            hint = first.metadata_context.filter_metadata["envoy.lb.subset_hint"]
            hint["x-gateway-destination-endpoint-subset"] = subset
        await self.stream.write(first)
        pieces = [body] if isinstance(body, bytes) else body or []
        for number, piece in enumerate(pieces, 1):
            last = number == len(pieces) and not trailers
            await self.write(request_body={"body": piece, "end_of_stream": last})
        if trailers:
            await self.write(request_trailers={})
        self._has_body = body is not None
        return self

    async def answer(self):
        first = await self.stream.read()
        if first.HasField("immediate_response"):
            self.refusal = first.immediate_response
            return self
        self.head, self.metadata = first.request_headers.response, first.dynamic_metadata
        self.headers = headers_set(self.head.header_mutation)
        self.destination = self.headers["x-gateway-destination-endpoint"]
        self.pieces, ended = [], not self._has_body
        while not ended:
            message = await self.stream.read()
            if message.HasField("request_trailers"):
                break
            piece = message.request_body.response.body_mutation.streamed_response
            self.pieces.append(piece.body)
            ended = piece.end_of_stream
        return self

    async def reply_head(self, status=200, headers=(), end=False):
        """Returns the change that the picker asks for."""
        await self.write(response_headers=_headers({":status": str(status), **dict(headers)}, end))
        return (await self.stream.read()).response_headers.response.header_mutation

    async def reply_piece(self, piece, end=False):
        """Returns the piece as the client would get it."""
        await self.write(response_body={"body": piece, "end_of_stream": end})
        echo = (await self.stream.read()).response_body.response.body_mutation.streamed_response
        return echo.body, echo.end_of_stream

    async def reply(self, body=b"{}", status=200):
        await self.reply_head(status)
        await self.reply_piece(body, end=True)
        await self.stream.code()
