groups:
  - name: lusser-agents
    rules:
      # On the interval's high end, so that a few unlucky runs wake nobody. Set your own target.
      - alert: LusserCompletionRateLow
        expr: lusser_completion_high_ratio{window="1h"} < 0.8
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.agent }} completes under 80% of its runs. See `lusser report --since 1h`."

      - alert: LusserCompletionRateFell
        expr: >-
          lusser_completion_high_ratio{window="1h"}
          < ignoring (window) lusser_completion_low_ratio{window="24h"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} did clearly worse in the last hour than over the day."

      # increase() misses the value at which a series begins, so a new series counts in full.
      - record: lusser:steps:increase15m
        expr: >-
          sum by (agent, environment, tool, failure) (
            (lusser_steps_total unless last_over_time(lusser_steps_total[1d] offset 15m))
            or increase(lusser_steps_total[15m])
          )

      - alert: LusserToolFailing
        expr: >-
          sum without (failure) (lusser:steps:increase15m{failure=~"timeout|tool_error|outcome_unknown"})
          / sum without (failure) (lusser:steps:increase15m) > 0.25
          and sum without (failure) (lusser:steps:increase15m) >= 20
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over a quarter of the calls of {{ $labels.agent }} to {{ $labels.tool }} fail."

      - alert: LusserApprovalWaiting
        expr: lusser_oldest_approval_age_seconds{state="pending"} > 1800
        labels:
          severity: warning
        annotations:
          summary: A call has waited half an hour for approval. See `lusser approvals`.

      - alert: LusserOutcomeUnknown
        expr: lusser_waiting_approvals{state="unknown"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An irreversible call may or may not have happened. Check, then `lusser settle`.

  - name: lusser-collector
    rules:
      - alert: LusserDown
        expr: up{job="lusser"} == 0 or lusser_ledger_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The collector at {{ $labels.instance }}, or its ledger, does not answer."

      - alert: LusserNotStoring
        expr: >-
          increase(lusser_collector_requests_failed_total[10m]) > 0
          or increase(lusser_collector_spans_rejected_total[10m]) > 0
          or increase(lusser_collector_spool_dropped_spans_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not store some spans. See its log."

      - alert: LusserForwardingBehind
        expr: lusser_forward_lag_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} is over ten minutes behind. Its spans wait in the store."

      - alert: LusserForwardingRejected
        expr: increase(lusser_forward_rejected_spans_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} rejected spans, which will not be sent again."
