# Prometheus alert rules for tidefeed. They expect a scrape job named tidefeed; see docs/monitoring.md.
# The thresholds are starting points.
groups:
  - name: tidefeed-serving
    rules:
      - alert: TidefeedWebDown
        expr: up{job="tidefeed"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The web role does not answer, so HTTP is down and no other alert here can fire.
      - alert: TidefeedKafkaUnreachable
        expr: tidefeed_kafka_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The gateway is serving its own fallback, and refusing events.
      - alert: TidefeedNoScorer
        expr: tidefeed_workers{role="scorer"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No scorer is at work. Requests on the topic get no answer.
      - alert: TidefeedSlowAnswers
        expr: histogram_quantile(0.99, sum by (le) (rate(tidefeed_answer_seconds_bucket[5m]))) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: One answer in a hundred takes over 100 ms. Add scorers, up to the partition count.
      - alert: TidefeedFallbacks
        expr: >
          sum by (surface) (rate(tidefeed_answers_total{fallback=~"late|warming|model_error"}[5m]))
          / sum by (surface) (rate(tidefeed_answers_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 5% of the answers on {{ $labels.surface }} are fallbacks.
      - alert: TidefeedGatewayFallbacks
        expr: sum(rate(tidefeed_gateway_fallbacks_total[5m])) / sum(rate(tidefeed_gateway_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The gateway answers over 5% of requests itself, because no scorer does in time.

  - name: tidefeed-learning
    rules:
      - alert: TidefeedRoleDown
        expr: tidefeed_workers{role!="scorer"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: No {{ $labels.role }} is at work, so nothing is learned.
      - alert: TidefeedWindowsLate
        expr: tidefeed_window_delay_seconds > 300
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Click windows close late. `tidefeed status` names the role that is behind.
      - alert: TidefeedLagGrowing
        expr: tidefeed_lag_records > 10000 and deriv(tidefeed_lag_records[10m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The {{ $labels.role }} role is falling behind its input.
      - alert: TidefeedNoImpressions
        expr: rate(tidefeed_requests_total[15m]) > 0.1 and rate(tidefeed_shown_total[15m]) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Requests come but no impressions do, and only shown items teach.
      - alert: TidefeedVersionsRejected
        expr: >
          sum by (surface) (increase(tidefeed_versions_total{outcome="rejected"}[30m]))
          / sum by (surface) (increase(tidefeed_versions_total[30m])) > 0.5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The gate rejects most new versions of {{ $labels.surface }}. See the trainer's log.
      - alert: TidefeedDeadLetters
        expr: increase(tidefeed_dead_letters_total[15m]) > 100
        labels: {severity: ticket}
        annotations:
          summary: Records are being refused. See `tidefeed tail dead-letters`.
      - alert: TidefeedEventsRefused
        expr: sum(increase(tidefeed_gateway_events_total{outcome="refused"}[15m])) > 100
        labels: {severity: ticket}
        annotations:
          summary: The gateway refuses events. Its callers were told why.
      - alert: TidefeedDataLost
        expr: increase(tidefeed_lost_total[1h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Timeline records expired before the streams role read them.
