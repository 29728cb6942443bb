# A plain Envoy in front of `apportion route --ext-proc 127.0.0.1:9002`: envoy -c envoy.yaml
static_resources:
  listeners:
    - name: clients
      address:
        socket_address: {address: 127.0.0.1, port_value: 8081}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: clients
                use_remote_address: true
                normalize_path: true
                stream_idle_timeout: 3600s # a reply that is not streamed is silent until it is whole
                route_config:
                  virtual_hosts:
                    - name: pool
                      domains: ["*"]
                      routes:
                        # Model servers have control paths that their API key does not guard.
                        - match:
                            safe_regex:
                              regex: /v1/(completions|chat/completions|embeddings|(messages|models|responses)(/[^%]*)?)
                          route: {cluster: pool, timeout: 0s}
                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      # If it were true, a client could name its own destination while we are down.
                      failure_mode_allow: false
                      grpc_service:
                        envoy_grpc: {cluster_name: picker}
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: FULL_DUPLEX_STREAMED
                        request_trailer_mode: SEND
                        response_header_mode: SEND
                        response_body_mode: FULL_DUPLEX_STREAMED
                        response_trailer_mode: SEND
                      message_timeout: 1000s
                      # Without it, bodies go to the servers in chunks. Drop it for an Envoy that lacks it.
                      allow_content_length_header: true
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: pool
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      connect_timeout: 3s
      original_dst_lb_config:
        use_http_header: true
        http_header_name: x-gateway-destination-endpoint
      circuit_breakers:
        thresholds:
          - {max_connections: 40000, max_pending_requests: 40000, max_requests: 40000}
    - name: picker
      type: STATIC
      connect_timeout: 3s
      load_assignment:
        cluster_name: picker
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9002}
      circuit_breakers:
        thresholds:
          - {max_connections: 40000, max_pending_requests: 40000, max_requests: 40000}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # This trusts any certificate. With --cert-dir, add a validation_context.
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            alpn_protocols: [h2]
