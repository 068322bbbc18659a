# `docker compose up --build`. The link that creates the first account is in `docker compose logs web`.
name: memorybase

x-memorybase: &memorybase
  build: .
  init: true
  restart: unless-stopped
  env_file:
    - path: .env
      required: false
  environment:
    MEMORYBASE_DATA_DIR: /data
    MEMORYBASE_MODEL_DIR: /models
    REDIS_URL: redis://redis:6379/0
  volumes:
    - data:/data
    - models:/models
  depends_on:
    redis:
      condition: service_healthy

services:
  web:
    <<: *memorybase
    command: [memorybase, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      timeout: 5s
      # The first start downloads the models.
      start_period: 10m

  worker:
    <<: *memorybase
    command: [celery, -A, memorybase.site, worker]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, celery, -A, memorybase.site, inspect, ping, --timeout, "5"]
      interval: 60s
      timeout: 30s
      start_period: 10m

  beat:
    <<: *memorybase
    command: [celery, -A, memorybase.site, beat]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Jobs are rows in the database, and Redis only wakes the worker, so it need keep nothing.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 3s

volumes:
  data:
  models:
