# apps --traces--> Collector --traces--> processor --metrics, logs--> Collector --> Prometheus
#
# Only traces go to the processor and it sends none, so nothing goes round in a circle.
# Runs on otelcol-contrib, or on the distribution that builder.yaml makes.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-localhost}:4317
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_HOST:-localhost}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
    spike_limit_mib: 100

  # Keep the spans that the processor can read. Do not sample in this pipeline, and do not add the
  # batch processor: a stop waits for as long as its span does.
  filter/agents:
    error_mode: ignore
    trace_conditions:
      - >-
        scope.name != "loopfuse"
        and span.attributes["gen_ai.operation.name"] == nil
        and span.attributes["openinference.span.kind"] == nil
        and span.attributes["traceloop.span.kind"] == nil
        and span.attributes["llm.request.type"] == nil

  # Apps' own logs may hold prompts. Only the processor's verdicts are printed.
  filter/verdicts:
    error_mode: ignore
    log_conditions:
      - log.attributes["loopfuse.rule"] == nil

exporters:
  otlp_grpc/loopfuse:
    endpoint: ${env:LOOPFUSE_PROCESSOR:-loopfuse:4317}
    headers:
      authorization: Bearer ${env:LOOPFUSE_RECEIVER_TOKEN:-}
    tls:
      insecure: true
    retry_on_failure:
      initial_interval: 200ms
      max_interval: 5s
      # By then the app's embedded Engine has long since decided.
      max_elapsed_time: 60s
    sending_queue:
      sizer: items
      queue_size: 100000
      # Joins apps' many small requests under load, and costs a lone span 10 ms.
      batch:
        flush_timeout: 10ms
        min_size: 512
        max_size: 2048

  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-localhost}:8889
    # A dead processor's series must go, or LoopfuseProcessorAbsent could not fire.
    metric_expiration: 2m
    without_scope_info: true

  debug/verdicts:
    verbosity: normal

extensions:
  health_check:
    endpoint: ${env:COLLECTOR_HOST:-localhost}:13133

service:
  extensions: [health_check]
  pipelines:
    # To keep traces too, add a second pipeline from `otlp` to your tracing backend.
    traces/loopfuse:
      receivers: [otlp]
      processors: [memory_limiter, filter/agents]
      exporters: [otlp_grpc/loopfuse]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, filter/verdicts]
      exporters: [debug/verdicts]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_HOST:-localhost}
                port: 8888
