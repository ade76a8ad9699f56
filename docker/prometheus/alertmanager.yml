route:
  receiver: operators
  group_by: [alertname, mesh]
  group_wait: 10s
  repeat_interval: 12h

receivers:
  # As it stands, alerts show only on Alertmanager's own page. Add email_configs, webhook_configs or the like.
  - name: operators
