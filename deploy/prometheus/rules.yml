# Each rule takes the maximum over replicas, which all read one store.
# Advice that awaits evidence keeps its alert's labels, so that a new version alone does not resolve it.
# A committee's decision quiets the rules on the model itself while it is in force.
groups:
  - name: driftrounds
    rules:
      - alert: DriftroundsUpdateAdvised
        expr: |
          (
            max by (model, action) (driftrounds_recommendation{action=~"recalibrate|refit|retrain"}) == 1
            or max by (model, action) (driftrounds_awaiting_evidence{action=~"recalibrate|refit|retrain"}) == 1
          ) unless on (model) driftrounds_decision == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.action }} is advised"
          description: The model has become materially worse, and an update helps.
          runbook: docs/guides/runbook.md#update-advised
      - alert: DriftroundsInvestigate
        expr: |
          (
            max by (model) (driftrounds_recommendation{action="investigate"}) == 1
            or max by (model) (driftrounds_awaiting_evidence{action="investigate"}) == 1
            or max by (model) (driftrounds_open_alerts{kind="validation"}) > 0
          ) unless on (model) driftrounds_decision == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} needs a person to look"
          description: A feed broke, it fails its limits, or there is degradation that no update fixes.
          runbook: docs/guides/runbook.md#investigate
      - alert: DriftroundsDrift
        expr: |
          (
            max by (model) (driftrounds_open_alerts{kind!~"concept|performance|subgroup|validation"}) > 0
            or max by (model) (driftrounds_awaiting_evidence{action="none"})
            or max by (model) (driftrounds_awaiting_evidence) and on (model) ALERTS{alertname="DriftroundsDrift"}
            or max by (model) (driftrounds_interim_alerts) > 0
              unless on (model) driftrounds_recommendation{action=~"recalibrate|refit|retrain|investigate"} == 1
          ) unless on (model) driftrounds_decision == 1
        labels: {severity: info}
        annotations:
          summary: "The data of {{ $labels.model }} have changed"
          description: Its inputs, scores or outcomes differ from the reference. That is not degradation by itself.
          runbook: docs/guides/runbook.md#drift
      - alert: DriftroundsAuditOverdue
        # The command audits when it is run, whatever the schedule, so a metrics file is left to DriftroundsJobStopped.
        expr: |
          time() - max by (model) (
            driftrounds_next_audit_timestamp_seconds unless on (job, instance) driftrounds_metrics_file_timestamp_seconds
          ) > 3 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.model }} is overdue"
          description: It fell due more than three hours ago, and has not finished.
          runbook: docs/guides/runbook.md#audit-overdue
      - alert: DriftroundsLookOverdue
        expr: time() - max by (model) (driftrounds_next_look_timestamp_seconds) > 3 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The look at {{ $labels.model }} is overdue"
          description: It fell due more than three hours ago, so new trouble would go unseen.
          runbook: docs/guides/runbook.md#look-overdue
      - alert: DriftroundsJobStopped
        # For a job that runs daily.
        expr: time() - max by (instance) (driftrounds_metrics_file_timestamp_seconds) > 27 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The driftrounds job has stopped running"
          description: Its metrics file is over 27 hours old, so no model is being watched.
          runbook: docs/guides/runbook.md#job-stopped
      - alert: DriftroundsAuditFailing
        expr: max by (model) (driftrounds_audit_failures_in_a_row) >= 2
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.model }} is failing"
          description: Its advice remains as it was, and is growing stale.
          runbook: docs/guides/runbook.md#audit-failing
      - alert: DriftroundsSourceStopped
        expr: max by (model) (driftrounds_source_stopped) == 1 unless on (model) driftrounds_decision{decision="retire"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The source of {{ $labels.model }} has stopped"
          description: No new rows arrive, so the model is not being watched.
          runbook: docs/guides/runbook.md#source-stopped
      - alert: DriftroundsRowsVanished
        expr: max by (model) (driftrounds_vanished_periods) > 0 unless on (model) driftrounds_decision{decision="retire"} == 1
        labels: {severity: warning}
        annotations:
          summary: "Audited rows of {{ $labels.model }} have vanished"
          description: Its source has lost rows that were audited. The audits and their advice remain.
          runbook: docs/guides/runbook.md#rows-vanished
      - alert: DriftroundsDown
        # Where no service is scraped, a metrics file stands in for it.
        expr: |
          absent(up{job="driftrounds"} == 1)
          unless on () (driftrounds_metrics_file_timestamp_seconds unless on () up{job="driftrounds"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "driftrounds is down"
          description: No replica answers Prometheus, so no model is being watched.
          runbook: docs/guides/runbook.md#service-down
      - alert: DriftroundsStoreDown
        expr: max(driftrounds_store_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "driftrounds cannot use its store"
          description: Audits cannot be kept, and the gauges show the last known state.
          runbook: docs/guides/runbook.md#store-down
      - alert: DriftroundsAlertsUndelivered
        expr: max(driftrounds_undelivered_messages) > 0 or max(driftrounds_unusable_destinations) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "driftrounds cannot deliver its alerts"
          description: Messages have waited an hour for a receiver.
          runbook: docs/guides/runbook.md#alerts-undelivered
