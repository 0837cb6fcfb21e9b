# Prometheus rules for Stackgate. With the Prometheus Operator, this is the `spec` of a PrometheusRule.
# They expect each pod's ops port to be scraped. docs/operations.md has the cure for each symptom.
groups:
  - name: stackgate
    rules:
      - alert: StackgateDown
        expr: absent(stackgate_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready, so no Stackgate object can be created or have its spec changed.

      # The API server's own count also covers calls that never arrive.
      - alert: StackgateUnreachable
        expr: |
          sum(rate(apiserver_admission_webhook_rejection_count{
            name=~"(mutate|validate).stackgate.dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server fails to call Stackgate.

      - alert: StackgateHasNoLeader
        expr: sum(stackgate_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica runs the controllers, so nothing that is applied takes effect.

      - alert: StackgateWatchesFailing
        expr: sum by (kind) (rate(stackgate_watch_failures_total[5m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Stackgate cannot follow changes to {{ $labels.kind }} objects. Its log says why.

      - alert: StackgateReconcilesFailing
        expr: sum by (kind) (rate(stackgate_reconciles_total{result="error"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Reconciling a {{ $labels.kind }} keeps failing. The leader's log says which, and why.

      - alert: StackgateRolloutHalted
        expr: max by (kind, name) (stackgate_rollout_halted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.kind }} {{ $labels.name }} has failed. `stackgate rollout status` says where.

      - alert: StackgateCertificateExpiring
        expr: stackgate_certificate_expiry_timestamp_seconds - time() < 24 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within a day.

      - alert: StackgateReviewsFailing
        expr: sum by (outcome) (increase(stackgate_admission_reviews_total{outcome=~"panic|timeout"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Reviews have ended in a {{ $labels.outcome }}.

      - alert: StackgateReviewsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(stackgate_admission_duration_seconds_bucket{kind="Component"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One Component review in a hundred takes over a second.

      - alert: StackgateOverloaded
        expr: sum(rate(stackgate_admission_refused_requests_total{code="429"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Stackgate turns reviews away because it is at a limit.
