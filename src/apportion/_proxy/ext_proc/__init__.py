"""The endpoint picker behind a gateway: Envoy's ext-proc over gRPC. Imported only when used."""
