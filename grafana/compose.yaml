# Prometheus and Grafana for a Tollgate that runs on this host.
#
#     GRAFANA_PASSWORD=... docker compose up --detach
#
# Tollgate must serve its metrics on port 9464 of an address that containers reach. With Docker
# Engine on Linux that is not 127.0.0.1, but the address of the bridge `docker0`:
#
#     tollgate serve --metrics-listen 172.17.0.1:9464    # Docker Engine; see `ip address show docker0`
#     tollgate serve --metrics-listen 127.0.0.1:9464     # Docker Desktop
name: tollgate-monitoring

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:9090:9090"
    extra_hosts:
      - "host.docker.internal:host-gateway"
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    depends_on:
      - prometheus
    ports:
      - "127.0.0.1:3000:3000"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:?choose a password for the user admin}"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tollgate.json
    volumes:
      - ./provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
