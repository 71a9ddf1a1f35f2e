# POSTGRES_PASSWORD=... docker compose --file deploy/compose.yaml up --detach
# The sign-in link is in the log of `web`. The password goes into a URL, so use letters and digits.
name: firstfault

x-firstfault: &firstfault
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  environment:
    FIRSTFAULT_DATABASE_URL: postgresql://firstfault:${POSTGRES_PASSWORD:?}@postgres/firstfault
    FIRSTFAULT_REDIS_URL: redis://redis:6379/0
    FIRSTFAULT_BASE_URL: ${FIRSTFAULT_BASE_URL:-http://127.0.0.1:8000}
  volumes: [data:/data]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  web:
    <<: *firstfault
    command: [serve, --bind, "0.0.0.0:8000", --no-worker]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
  worker:
    <<: *firstfault
    command: [worker]
    deploy: {replicas: 2}
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: firstfault
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, firstfault]
      interval: 2s
      retries: 30
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]  # a lost message is sent again from the outbox in PostgreSQL

volumes:
  data:
  postgres:
