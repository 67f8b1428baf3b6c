# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a rate that is surely low, and one that is only unsure
    interval: 1m
    input_series:
      - series: lusser_completion_high_ratio{agent="bad", window="1h"}
        values: 0.7x30
      - series: lusser_completion_low_ratio{agent="bad", window="24h"}
        values: 0.6x30
      - series: lusser_completion_high_ratio{agent="fallen", window="1h"}
        values: 0.85x30
      - series: lusser_completion_low_ratio{agent="fallen", window="24h"}
        values: 0.9x30
      - series: lusser_completion_high_ratio{agent="quiet", window="1h"}
        values: 0.95x30
      - series: lusser_completion_low_ratio{agent="quiet", window="24h"}
        values: 0.2x30
    alert_rule_test:
      - alertname: LusserCompletionRateLow
        eval_time: 9m
      - alertname: LusserCompletionRateLow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, agent: bad, window: 1h}
            exp_annotations:
              summary: bad completes under 80% of its runs. See `lusser report --since 1h`.
      - alertname: LusserCompletionRateFell
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, agent: fallen}
            exp_annotations:
              summary: fallen did clearly worse in the last hour than over the day.

  - name: a broken tool, but not a rare one or one that a guard refuses
    interval: 1m
    input_series:
      - series: lusser_steps_total{agent="a", tool="stock", failure="none"}
        values: 0+2x30
      - series: lusser_steps_total{agent="a", tool="stock", failure="timeout"}
        values: 0+2x30
      - series: lusser_steps_total{agent="a", tool="rare", failure="tool_error"}
        values: 0+1x30
      - series: lusser_steps_total{agent="a", tool="refund", failure="permission_denied"}
        values: 0+5x30
    alert_rule_test:
      - alertname: LusserToolFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, tool: stock}
            exp_annotations:
              summary: Over a quarter of the calls of a to stock fail.

  - name: a tool's first failures, with which their series begins
    interval: 1m
    input_series:
      - series: lusser_steps_total{agent="a", environment="production", tool="stock", failure="none"}
        values: 900x60
      - series: lusser_steps_total{agent="a", environment="production", tool="stock", failure="timeout"}
        values: _x20 50x40
      - series: lusser_steps_total{agent="a", environment="staging", tool="stock", failure="none"}
        values: 0+100x60
    alert_rule_test:
      - alertname: LusserToolFailing
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, agent: a, environment: production, tool: stock}
            exp_annotations:
              summary: Over a quarter of the calls of a to stock fail.
      - alertname: LusserToolFailing
        eval_time: 40m

  - name: old failures, after the collector was down for an hour
    interval: 1m
    input_series:
      - series: lusser_steps_total{agent="a", tool="stock", failure="timeout"}
        values: 50x30 _x60 50x30
    alert_rule_test:
      - alertname: LusserToolFailing
        eval_time: 100m

  - name: calls that wait for a person
    interval: 1m
    input_series:
      - series: lusser_oldest_approval_age_seconds{state="pending"}
        values: 0+60x40
      - series: lusser_waiting_approvals{state="pending"}
        values: 1x40
      - series: lusser_waiting_approvals{state="unknown"}
        values: 0x20 1x20
    alert_rule_test:
      - alertname: LusserApprovalWaiting
        eval_time: 29m
      - alertname: LusserApprovalWaiting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, state: pending}
            exp_annotations:
              summary: A call has waited half an hour for approval. See `lusser approvals`.
      - alertname: LusserOutcomeUnknown
        eval_time: 20m
      - alertname: LusserOutcomeUnknown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, state: unknown}
            exp_annotations:
              summary: An irreversible call may or may not have happened. Check, then `lusser settle`.

  - name: the collector's own trouble
    interval: 1m
    input_series:
      - series: up{job="lusser", instance="a"}
        values: 1x10 0x20
      - series: lusser_collector_requests_failed_total{instance="b"}
        values: 3x12 4x20
      - series: lusser_forward_lag_seconds{target="tempo"}
        values: 0+60x30
      - series: lusser_forward_rejected_spans_total{target="jaeger"}
        values: 5x12 9x20
    alert_rule_test:
      - alertname: LusserDown
        eval_time: 9m
      - alertname: LusserNotStoring
        eval_time: 9m
      - alertname: LusserForwardingBehind
        eval_time: 9m
      - alertname: LusserForwardingRejected
        eval_time: 9m
      - alertname: LusserDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: lusser, instance: a}
            exp_annotations:
              summary: The collector at a, or its ledger, does not answer.
      - alertname: LusserNotStoring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: b could not store some spans. See its log.
      - alertname: LusserForwardingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, target: tempo}
            exp_annotations:
              summary: tempo is over ten minutes behind. Its spans wait in the store.
      - alertname: LusserForwardingRejected
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, target: jaeger}
            exp_annotations:
              summary: jaeger rejected spans, which will not be sent again.
