# For `promtool test rules`. Each alert has a case that fires and one just short of it.
rule_files:
  - ../../deploy/prometheus/alerts.yaml
evaluation_interval: 1m

tests:
  - name: six sessions in a hundred loop
    interval: 1m
    input_series:
      - {series: 'loopfuse_sessions_started_total{service="shop"}', values: 0+100x30}
      - {series: 'loopfuse_verdicts_total{action="stop", rule="retry", enforced="true"}', values: 0+4x30}
      - {series: 'loopfuse_verdicts_total{action="stop", rule="cycle", enforced="false"}', values: 0+2x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: LoopfuseLoopRateHigh
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 6% of sessions ran away in the last 15 minutes.}

  - name: nudges and an operator's stops are not loops
    interval: 1m
    input_series:
      - {series: 'loopfuse_sessions_started_total{service="shop"}', values: 0+100x30}
      - {series: 'loopfuse_verdicts_total{action="stop", rule="retry"}', values: 0+4.9x30}
      - {series: 'loopfuse_verdicts_total{action="nudge", rule="retry"}', values: 0+20x30}
      - {series: 'loopfuse_verdicts_total{action="stop", rule="operator"}', values: 0+20x30}
      - {series: 'loopfuse_stops_total{rule="operator"}', values: 0+20x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: LoopfuseLoopRateHigh}
      - {eval_time: 20m, alertname: LoopfuseSessionStopped}

  - name: spend adds up over replicas
    interval: 1m
    input_series:
      - {series: 'loopfuse_cost_usd_total{service="shop", instance="a"}', values: 0+0.5x90}
      - {series: 'loopfuse_cost_usd_total{service="shop", instance="b"}', values: 0+0.5x90}
      - {series: 'loopfuse_cost_usd_total{service="search", instance="a"}', values: 0+0.8x90}
    alert_rule_test:
      - eval_time: 80m
        alertname: LoopfuseSpendHigh
        exp_alerts:
          - exp_labels: {severity: critical, service: shop}
            exp_annotations: {summary: shop spent $60 in the last hour.}

  - name: one event is enough, and its alert clears
    interval: 1m
    input_series:
      - {series: 'loopfuse_stops_total{rule="retry"}', values: 0x5 1x30}
      - {series: loopfuse_kills_unacknowledged_total, values: 0x5 1x30}
      - {series: 'loopfuse_spans_dropped_total{reason="unknown_key"}', values: 0x5 1x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: LoopfuseKillsNotAcknowledged}
      - eval_time: 7m
        alertname: LoopfuseSessionStopped
        exp_alerts:
          - exp_labels: {severity: info, rule: retry}
            exp_annotations: {summary: The retry rule stopped a session.}
      - eval_time: 7m
        alertname: LoopfuseKillsNotAcknowledged
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: An app did not confirm a stop, and its session may still be running.
      - eval_time: 7m
        alertname: LoopfuseKeyMismatch
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An app signs its spans with a secret that the processor does not hold.
      - {eval_time: 12m, alertname: LoopfuseSpansDropped}
      - {eval_time: 20m, alertname: LoopfuseSessionStopped}
      - {eval_time: 20m, alertname: LoopfuseKillsNotAcknowledged}
      - {eval_time: 20m, alertname: LoopfuseKeyMismatch}

  - name: lasting faults
    interval: 1m
    input_series:
      - {series: 'loopfuse_spans_dropped_total{reason="bad_signature"}', values: 0+1x30}
      - {series: 'loopfuse_exports_refused_total{reason="overload"}', values: 0+1x30}
      - {series: loopfuse_store_up, values: 1x5 0x25}
    alert_rule_test:
      - {eval_time: 4m, alertname: LoopfuseSpansDropped}
      - {eval_time: 9m, alertname: LoopfuseStoreFailing}
      - eval_time: 15m
        alertname: LoopfuseSpansDropped
        exp_alerts:
          - exp_labels: {severity: warning, reason: bad_signature}
            exp_annotations: {summary: The processor is turning spans away (bad_signature).}
          - exp_labels: {severity: warning, reason: overload}
            exp_annotations: {summary: The processor is turning spans away (overload).}
      - eval_time: 15m
        alertname: LoopfuseStoreFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The processor cannot use its store, so stops would not survive a restart.

  - name: absent only when the last replica has gone
    interval: 1m
    input_series:
      - {series: 'loopfuse_endpoints{instance="a"}', values: 0x5 stale}
      - {series: 'loopfuse_endpoints{instance="b"}', values: 0x15 stale}
    alert_rule_test:
      - {eval_time: 15m, alertname: LoopfuseProcessorAbsent}
      - eval_time: 19m
        alertname: LoopfuseProcessorAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No processor is reporting. Apps are protected only by their embedded Engine.
