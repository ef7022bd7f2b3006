apiVersion: 1

datasources:
  - name: Prometheus
    uid: tollgate-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # Grafana sizes the windows of rates by this, so it must equal scrape_interval.
      timeInterval: 15s
