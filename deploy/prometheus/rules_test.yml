# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'driftrounds_recommendation{model="a",action="retrain",instance="one"}', values: 0 1}
      - {series: 'driftrounds_recommendation{model="a",action="retrain",instance="two"}', values: 0 1}
      - {series: 'driftrounds_recommendation{model="b",action="keep"}', values: 1 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsUpdateAdvised, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsUpdateAdvised
        exp_alerts:
          - exp_labels: {model: a, action: retrain, severity: warning}
            exp_annotations:
              summary: "a: retrain is advised"
              description: The model has become materially worse, and an update helps.
              runbook: docs/guides/runbook.md#update-advised
  - interval: 1m
    input_series:
      - {series: 'driftrounds_recommendation{model="a",action="investigate"}', values: 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsInvestigate, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsInvestigate
        exp_alerts:
          - exp_labels: {model: a, severity: critical}
            exp_annotations:
              summary: "a needs a person to look"
              description: A feed broke, it fails its limits, or there is degradation that no update fixes.
              runbook: docs/guides/runbook.md#investigate
  - interval: 1m
    input_series:
      - {series: 'driftrounds_open_alerts{model="a",kind="validation"}', values: 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: DriftroundsDrift, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsInvestigate
        exp_alerts:
          - exp_labels: {model: a, severity: critical}
            exp_annotations:
              summary: "a needs a person to look"
              description: A feed broke, it fails its limits, or there is degradation that no update fixes.
              runbook: docs/guides/runbook.md#investigate
  - interval: 1m
    input_series:
      - {series: 'driftrounds_open_alerts{model="a",kind="feature"}', values: _ 2}
      - {series: 'driftrounds_open_alerts{model="b",kind="concept"}', values: 1 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsDrift, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsDrift
        exp_alerts:
          - exp_labels: {model: a, severity: info}
            exp_annotations:
              summary: "The data of a have changed"
              description: Its inputs, scores or outcomes differ from the reference. That is not degradation by itself.
              runbook: docs/guides/runbook.md#drift
  - interval: 1m
    input_series:
      - {series: 'driftrounds_next_audit_timestamp_seconds{model="a"}', values: 60x200}
      - {series: 'driftrounds_next_audit_timestamp_seconds{model="b"}', values: 99999x200}
    alert_rule_test:
      - {eval_time: 180m, alertname: DriftroundsAuditOverdue, exp_alerts: []}
      - eval_time: 190m
        alertname: DriftroundsAuditOverdue
        exp_alerts:
          - exp_labels: {model: a, severity: warning}
            exp_annotations:
              summary: "The audit of a is overdue"
              description: It fell due more than three hours ago, and has not finished.
              runbook: docs/guides/runbook.md#audit-overdue
  - interval: 1m
    input_series:
      - {series: 'driftrounds_audit_failures_in_a_row{model="a"}', values: 1 2}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsAuditFailing, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsAuditFailing
        exp_alerts:
          - exp_labels: {model: a, severity: warning}
            exp_annotations:
              summary: "The audit of a is failing"
              description: Its advice remains as it was, and is growing stale.
              runbook: docs/guides/runbook.md#audit-failing
  - interval: 1m
    input_series:
      - {series: 'driftrounds_source_stopped{model="a"}', values: 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsSourceStopped, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsSourceStopped
        exp_alerts:
          - exp_labels: {model: a, severity: warning}
            exp_annotations:
              summary: "The source of a has stopped"
              description: No new rows arrive, so the model is not being watched.
              runbook: docs/guides/runbook.md#source-stopped
  - interval: 1m
    input_series:
      - {series: 'up{job="driftrounds",instance="one"}', values: 0x40}
      - {series: 'up{job="driftrounds",instance="two"}', values: 1x20 0x20}
    alert_rule_test:
      - {eval_time: 25m, alertname: DriftroundsDown, exp_alerts: []}
      - eval_time: 35m
        alertname: DriftroundsDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "driftrounds is down"
              description: No replica answers Prometheus, so no model is being watched.
              runbook: docs/guides/runbook.md#service-down
  - interval: 1m
    input_series:
      - {series: 'driftrounds_store_up', values: 1 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: DriftroundsStoreDown, exp_alerts: []}
      - eval_time: 15m
        alertname: DriftroundsStoreDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "driftrounds cannot use its store"
              description: Audits cannot be kept, and the gauges show the last known state.
              runbook: docs/guides/runbook.md#store-down
  - interval: 1m
    input_series:
      - {series: 'driftrounds_undelivered_messages', values: 1x70}
    alert_rule_test:
      - {eval_time: 30m, alertname: DriftroundsAlertsUndelivered, exp_alerts: []}
      - eval_time: 65m
        alertname: DriftroundsAlertsUndelivered
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "driftrounds cannot deliver its alerts"
              description: Messages have waited an hour for a receiver.
              runbook: docs/guides/runbook.md#alerts-undelivered
  - interval: 1m
    input_series:
      - {series: 'driftrounds_vanished_periods{model="a"}', values: 0 2}
    alert_rule_test:
      - {eval_time: 0m, alertname: DriftroundsRowsVanished, exp_alerts: []}
      - eval_time: 1m
        alertname: DriftroundsRowsVanished
        exp_alerts:
          - exp_labels: {model: a, severity: warning}
            exp_annotations:
              summary: "Audited rows of a have vanished"
              description: Its source has lost rows that were audited. The audits and their advice remain.
              runbook: docs/guides/runbook.md#rows-vanished
  # New versions begin at 2m, and earn keep at 21m. Until then the same alerts fire, without a gap.
  - interval: 1m
    input_series:
      - {series: 'driftrounds_recommendation{model="a",action="refit"}', values: 1 1 stale}
      - {series: 'driftrounds_open_alerts{model="a",kind="feature"}', values: 3 3 stale}
      - {series: 'driftrounds_awaiting_evidence{model="a",action="refit"}', values: _ _ 1x18 stale}
      - {series: 'driftrounds_recommendation{model="b",action="investigate"}', values: 1 1 0x20}
      - {series: 'driftrounds_awaiting_evidence{model="b",action="investigate"}', values: _ _ 1x18 stale}
      - {series: 'driftrounds_open_alerts{model="c",kind="feature"}', values: 1 1 stale}
      - {series: 'driftrounds_awaiting_evidence{model="c",action="none"}', values: _ _ 1x18 stale}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (count_over_time(ALERTS{alertname="DriftroundsUpdateAdvised"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DriftroundsUpdateAdvised",model="a",action="refit"}', value: 21}
      - expr: sum by (model) (count_over_time(ALERTS{alertname="DriftroundsInvestigate"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{model="b"}', value: 21}
      - expr: sum by (model) (count_over_time(ALERTS{alertname="DriftroundsDrift"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{model="a"}', value: 21}
          - {labels: '{model="c"}', value: 21}
  - name: Looks go on daily for a, and stop for b. The audits are a year away.
    interval: 1m
    input_series:
      - {series: 'driftrounds_next_audit_timestamp_seconds{model="a"}', values: 31536000x1700}
      - {series: 'driftrounds_next_look_timestamp_seconds{model="a"}', values: 86400x1440 172800x260}
      - {series: 'driftrounds_next_look_timestamp_seconds{model="b"}', values: 86400x1700}
      - {series: 'up{job="driftrounds"}', values: 1x1700}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 26h, exp_samples: []}
      - {expr: count(ALERTS), eval_time: 28h, exp_samples: [{labels: "{}", value: 1}]}
    alert_rule_test:
      - eval_time: 28h
        alertname: DriftroundsLookOverdue
        exp_alerts:
          - exp_labels: {model: b, severity: warning}
            exp_annotations:
              summary: The look at b is overdue
              description: It fell due more than three hours ago, so new trouble would go unseen.
              runbook: docs/guides/runbook.md#look-overdue
  - name: Every interim page fires one alert.
    interval: 1m
    input_series:
      - {series: 'driftrounds_recommendation{model="a",action="keep"}', values: "1"}
      - {series: 'driftrounds_open_alerts{model="a",kind="concept"}', values: "1"}
      - {series: 'driftrounds_interim_alerts{model="a"}', values: "1"}
      - {series: 'driftrounds_recommendation{model="b",action="investigate"}', values: "1"}
      - {series: 'driftrounds_open_alerts{model="b",kind="performance"}', values: "1"}
      - {series: 'driftrounds_interim_alerts{model="b"}', values: "1"}
      - {series: 'driftrounds_interim_alerts{model="c"}', values: "0"}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="DriftroundsDrift",model="a"}', value: 1}
          - {labels: '{alertname="DriftroundsInvestigate",model="b"}', value: 1}
  - name: A job with no service raises nothing until it stops.
    interval: 1m
    input_series:
      - {series: 'driftrounds_metrics_file_timestamp_seconds{job="node",instance="one"}', values: 0x1700}
      - {series: 'driftrounds_next_audit_timestamp_seconds{job="node",instance="one",model="a"}', values: 60x1700}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 26h, exp_samples: []}
    alert_rule_test:
      - eval_time: 28h
        alertname: DriftroundsJobStopped
        exp_alerts:
          - exp_labels: {instance: one, severity: critical}
            exp_annotations:
              summary: The driftrounds job has stopped running
              description: Its metrics file is over 27 hours old, so no model is being watched.
              runbook: docs/guides/runbook.md#job-stopped
  - name: A metrics file does not hide a service that is down.
    interval: 1m
    input_series:
      - {series: 'driftrounds_metrics_file_timestamp_seconds{job="node",instance="one"}', values: 0x20}
      - {series: 'up{job="driftrounds"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="DriftroundsDown"}', value: 1}]
  # A decision quiets the rules on the model; only retiring it quiets a stopped source.
  - interval: 1m
    input_series:
      - {series: 'driftrounds_recommendation{model="a",action="refit"}', values: 1 1}
      - {series: 'driftrounds_recommendation{model="b",action="investigate"}', values: 1 1}
      - {series: 'driftrounds_open_alerts{model="a",kind="feature"}', values: 1 1}
      - {series: 'driftrounds_source_stopped{model="b"}', values: 1 1}
      - {series: 'driftrounds_decision{model="a",decision="accept"}', values: 1 1}
      - {series: 'driftrounds_decision{model="b",decision="retire"}', values: 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: DriftroundsUpdateAdvised, exp_alerts: []}
      - {eval_time: 1m, alertname: DriftroundsInvestigate, exp_alerts: []}
      - {eval_time: 1m, alertname: DriftroundsDrift, exp_alerts: []}
      - {eval_time: 1m, alertname: DriftroundsSourceStopped, exp_alerts: []}
