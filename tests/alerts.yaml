# Tests of the example alert rules, for `promtool test rules`. Each series is sampled once a minute.
rule_files: [../examples/operations/alerts.yaml]

tests:
  - name: nothing fires for a healthy Stackgate with one replica down
    interval: 1m
    input_series:
      - {series: 'stackgate_ready{instance="a"}', values: 1+0x60}
      - {series: 'stackgate_ready{instance="b"}', values: 0+0x60}
      - {series: 'stackgate_leader{instance="a"}', values: 1+0x60}
      - {series: 'stackgate_leader{instance="b"}', values: 0+0x60}
      - {series: 'stackgate_watch_failures_total{kind="Pod"}', values: 0+0x50 1+0x10}
      - {series: 'stackgate_reconciles_total{kind="Component",result="success"}', values: 0+9x60}
      - {series: 'stackgate_reconciles_total{kind="Component",result="error"}', values: 0+0x50 3+0x10}
      - {series: 'stackgate_rollout_halted{kind="Template",name="web"}', values: 0+0x60}
      - {series: 'stackgate_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 900000+0x60}
      - {series: 'stackgate_admission_reviews_total{outcome="denied"}', values: 0+9x60}
      - {series: 'stackgate_admission_duration_seconds_bucket{kind="Component",le="0.1"}', values: 0+9x60}
      - {series: 'stackgate_admission_duration_seconds_bucket{kind="Component",le="+Inf"}', values: 0+9x60}
      - series: apiserver_admission_webhook_rejection_count{name="validate.stackgate.dev",error_type="no_error"}
        values: 0+9x60
    promql_expr_test:
      - {eval_time: 1h, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}

  - name: each alert fires for its symptom
    interval: 1m
    input_series:
      - {series: 'stackgate_ready{instance="a"}', values: 0+0x60}
      - {series: 'stackgate_leader{instance="a"}', values: 0+0x60}
      - {series: 'stackgate_watch_failures_total{kind="Pod"}', values: 0+1x60}
      - {series: 'stackgate_reconciles_total{kind="Component",result="error"}', values: 0+1x60}
      - {series: 'stackgate_rollout_halted{kind="Template",name="web"}', values: 1+0x60}
      - {series: 'stackgate_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 7200+0x60}
      - {series: 'stackgate_admission_reviews_total{outcome="panic"}', values: 0+1x60}
      - {series: 'stackgate_admission_duration_seconds_bucket{kind="Component",le="1"}', values: 0+1x60}
      - {series: 'stackgate_admission_duration_seconds_bucket{kind="Component",le="5"}', values: 0+9x60}
      - {series: 'stackgate_admission_duration_seconds_bucket{kind="Component",le="+Inf"}', values: 0+9x60}
      - {series: 'stackgate_admission_refused_requests_total{code="429"}', values: 0+1x60}
      - series: apiserver_admission_webhook_rejection_count{name="mutate.stackgate.dev",error_type="calling_webhook_error"}
        values: 0+1x60
    promql_expr_test:
      - eval_time: 1h
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="StackgateDown"}', value: 1}
          - {labels: '{alertname="StackgateUnreachable"}', value: 1}
          - {labels: '{alertname="StackgateHasNoLeader"}', value: 1}
          - {labels: '{alertname="StackgateWatchesFailing"}', value: 1}
          - {labels: '{alertname="StackgateReconcilesFailing"}', value: 1}
          - {labels: '{alertname="StackgateRolloutHalted"}', value: 1}
          - {labels: '{alertname="StackgateCertificateExpiring"}', value: 1}
          - {labels: '{alertname="StackgateReviewsFailing"}', value: 1}
          - {labels: '{alertname="StackgateReviewsSlow"}', value: 1}
          - {labels: '{alertname="StackgateOverloaded"}', value: 1}
