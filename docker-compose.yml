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
    DATABASE_URL: ${DATABASE_URL:-postgresql://memorybase@postgres:5432/memorybase}
    MEMORYBASE_DATABASE_PASSWORD_FILE: ${MEMORYBASE_DATABASE_PASSWORD_FILE-/secrets/database_password}
    REDIS_URL: redis://redis:6379/0
    # An LLM or an embedder at localhost is on the machine that runs Docker, and not in the container.
    MEMORYBASE_LOCALHOST: host.docker.internal
  extra_hosts:
    - host.docker.internal:host-gateway
  volumes:
    - data:/data
    - models:/models
    - secrets:/secrets:ro
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  # Runs once. It makes the database's password, unless there is one.
  secrets:
    build: .
    restart: "no"
    command:
      - python
      - -c
      - import pathlib, sys; from memorybase.core import keyfiles; keyfiles.read_or_create(pathlib.Path(sys.argv[1]))
      - /secrets/database_password
    volumes:
      - secrets:/secrets

  # Runs once. It migrates, makes the secret key and the encryption key, and downloads the models.
  migrate:
    <<: *memorybase
    restart: "no"
    command: [memorybase, prepare]
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *memorybase
    command: [memorybase, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s
      timeout: 10s
      start_period: 2m

  worker:
    <<: *memorybase
    command: [celery, -A, memorybase.site, worker]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD-SHELL, "celery -A memorybase.site inspect ping --destination celery@$$(uname -n) --timeout 5"]
      interval: 60s
      timeout: 30s
      start_period: 2m

  beat:
    <<: *memorybase
    command: [celery, -A, memorybase.site, beat]
    healthcheck:
      # Beat touches the file each time that Redis takes a task from it.
      test: [CMD-SHELL, "find /data/last_beat -mmin -2 | grep -q ."]
      interval: 30s
      timeout: 5s
      start_period: 2m

  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    command: [postgres, -c, max_connections=200, -c, shared_buffers=512MB]
    # Parallel queries and index builds share memory, and Docker's default is 64 MB.
    shm_size: 1gb
    stop_grace_period: 1m
    environment:
      POSTGRES_USER: memorybase
      POSTGRES_DB: memorybase
      POSTGRES_PASSWORD_FILE: /secrets/database_password
      # The order of an index then never changes with the image's C library.
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql
      - secrets:/secrets:ro
    depends_on:
      secrets:
        condition: service_completed_successfully
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, memorybase]
      interval: 5s
      timeout: 5s
      start_period: 5m

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Jobs are rows in the database, and Redis only wakes workers and counts requests, so it need keep nothing.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s
      timeout: 3s

volumes:
  data:
  models:
  postgres:
  secrets:
