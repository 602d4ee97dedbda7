# For several processors. It goes on top of collector.yaml:
#   otelcol-contrib --config collector.yaml --config load-balancing.yaml
#
# All of a session's spans must reach one processor, whichever Collector they pass.

processors:
  filter/own:
    error_mode: ignore
    trace_conditions:
      - span.attributes["loopfuse.session.id"] == nil
  filter/others:
    error_mode: ignore
    trace_conditions:
      - scope.name == "loopfuse"

  # The exporter routes each piece of a trace by its first span, and one trace may hold many
  # sessions. This gives each session a piece of its own.
  groupbyattrs/session:
    keys: [loopfuse.session.id]

exporters:
  load_balancing/sessions:
    routing_key: attributes
    routing_attributes: [loopfuse.session.id]
    resolver: &resolver
      dns:
        # A name with one address for each ready processor, such as a headless Service.
        hostname: ${env:LOOPFUSE_PROCESSORS:-loopfuse-replicas}
        port: "4317"
        interval: 2s
    # Queue and retry here and not for each processor, so that a dead one's spans are routed anew.
    sending_queue: &queue
      enabled: true
      sizer: items
      queue_size: 100000
    retry_on_failure: &retry
      enabled: true
      initial_interval: 200ms
      max_interval: 5s
      max_elapsed_time: 60s
    protocol: &protocol
      otlp:
        headers:
          authorization: Bearer ${env:LOOPFUSE_RECEIVER_TOKEN:-}
        tls:
          insecure: true
        timeout: 2s
        sending_queue:
          enabled: false
        retry_on_failure:
          enabled: false

  # Other instrumentations' spans do not all name their session, so a service's stay together.
  load_balancing/services:
    routing_key: service
    resolver: *resolver
    sending_queue: *queue
    retry_on_failure: *retry
    protocol: *protocol

service:
  pipelines:
    traces/loopfuse:
      receivers: [otlp]
      processors: [memory_limiter, filter/own, groupbyattrs/session]
      exporters: [load_balancing/sessions]
    traces/others:
      receivers: [otlp]
      processors: [memory_limiter, filter/agents, filter/others]
      exporters: [load_balancing/services]
