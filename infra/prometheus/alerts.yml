# Every control worker reports the same installation-wide figures, so rules take their `max`.
groups:
  - name: agent-reach
    rules:
      - alert: ReachProcessDown
        expr: up{job="agent-reach"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer. Read its log."}
      - alert: ReachPoolMissing
        expr: absent(reach_ready{process="control"}) or absent(reach_ready{process="ack"}) or absent(reach_ready{process="execution"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.process }} worker is running. Start one."}
      - alert: ReachProcessNotReady
        expr: reach_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.process }} worker at {{ $labels.instance }} is not serving. Run `reach doctor`."}
      - alert: ReachMongoDBUnreachable
        expr: min(reach_mongodb_reachable) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "MongoDB is unreachable. Recorded calls are refused, and the audit waits in its queue."}
      - alert: ReachQueueUnserved
        expr: max by (queue) (reach_queue_consumers) == 0 and max by (queue) (reach_queue_messages) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Requests wait in {{ $labels.queue }}, and nobody reads it. Start its pool."}
      - alert: ReachQueueBehind
        expr: max by (queue) (reach_queue_messages) > 1000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.queue }} is behind. Add workers to its pool."}
      - alert: ReachAuditBehind
        expr: max(reach_audit_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Audit records are stored over a minute late. Check MongoDB, or add ack workers."}
      - alert: ReachOutcomeUnknown
        expr: max(reach_alerts_open{kind="outcome_unknown"}) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} side effects may or may not have run. Find out, then run `reach tasks resolve`."}
      - alert: ReachNoProvider
        expr: max by (capability) (reach_tasks_waiting) > 0 and max by (capability) (reach_providers) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} tasks wait for {{ $labels.capability }}, which has no provider."}
      - alert: ReachTasksBehind
        expr: max by (capability) (reach_task_wait_seconds) > 900 and max by (capability) (reach_providers) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Tasks for {{ $labels.capability }} wait over 15 minutes. Resume it, or add replicas."}
      - alert: ReachCircuitOpen
        expr: max by (capability) (reach_circuit_open) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.capability }} keeps failing, so its calls are refused."}
      - alert: ReachCallsFailing
        expr: >
          sum by (capability) (rate(reach_calls_total{status=~"timeout|network_error|invalid_output|no_provider|overloaded|internal_error"}[5m]))
          / sum by (capability) (rate(reach_calls_total{status!~"accepted|awaiting_approval"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of the calls to {{ $labels.capability }} fail. See `reach audit`."}
      - alert: ReachManyDenials
        expr: sum(rate(reach_calls_total{status=~"denied|unauthenticated"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "More than one call a second is denied. See `reach audit --status denied`."}
      - alert: ReachNewDeadLetters
        expr: max by (kind) (delta(reach_dead_letters[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "There are new dead letters of the kind {{ $labels.kind }}."}
      - alert: ReachSpansDropped
        expr: sum(rate(reach_spans_total{fate="dropped"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The OTLP receiver is not taking every span. Check it, or lower REACH_OTLP_SAMPLE."}
