# docs/alerts.md says what to do about each of these.
groups:
  - name: loopfuse
    rules:
      # Counts stops in observe mode and from other instrumentations' spans too.
      - record: loopfuse:loop_rate:ratio15m
        expr: >-
          sum(increase(loopfuse_verdicts_total{action="stop", rule!="operator"}[15m]))
          / clamp_min(sum(increase(loopfuse_sessions_started_total[15m])), 1)

      - alert: LoopfuseSessionStopped
        expr: sum by (rule) (increase(loopfuse_stops_total{rule!="operator"}[5m])) > 0
        labels:
          severity: info
        annotations:
          summary: The {{ $labels.rule }} rule stopped a session.

      - alert: LoopfuseLoopRateHigh
        expr: loopfuse:loop_rate:ratio15m > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of sessions ran away in the last 15 minutes."

      - alert: LoopfuseSpendHigh
        expr: sum by (service) (increase(loopfuse_cost_usd_total[1h])) > 50
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.service }} spent ${{ printf "%.0f" $value }} in the last hour.'

      - alert: LoopfuseKillsNotAcknowledged
        expr: sum(increase(loopfuse_kills_unacknowledged_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: An app did not confirm a stop, and its session may still be running.

      - alert: LoopfuseSpansDropped
        expr: >-
          sum by (reason) (increase(loopfuse_spans_dropped_total{reason!="unknown_key"}[10m])) > 0
          or sum by (reason) (increase(loopfuse_exports_refused_total[10m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The processor is turning spans away ({{ $labels.reason }}).

      - alert: LoopfuseKeyMismatch
        expr: sum(increase(loopfuse_spans_dropped_total{reason="unknown_key"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: An app signs its spans with a secret that the processor does not hold.

      - alert: LoopfuseStoreFailing
        expr: min(loopfuse_store_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The processor cannot use its store, so stops would not survive a restart.

      - alert: LoopfuseProcessorAbsent
        expr: absent(loopfuse_endpoints)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No processor is reporting. Apps are protected only by their embedded Engine.
