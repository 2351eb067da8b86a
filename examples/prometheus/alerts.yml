# Scrape /metrics with the admin key as the bearer token.
groups:
  - name: mexmi
    rules:
      - alert: MexmiSuspiciousKey
        expr: max(increase(mexmi_alerts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A client's queries look like model theft. The console at /admin says whose, and why.
      - alert: MexmiNotAnswering
        expr: sum(rate(mexmi_requests_total{status=~"5.."}[5m])) > 0.05 * sum(rate(mexmi_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests fail, so the ledger or the upstream is in trouble.
