# docs/deployment.md has the two commands that start this.
name: immlab

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  environment:
    IMMLAB_DATABASE_URL: postgresql://immlab:${IMMLAB_PASSWORD:?write IMMLAB_PASSWORD, of letters and digits, in .env}@postgres/immlab
    IMMLAB_BROKER_URL: redis://:${IMMLAB_PASSWORD}@redis/0
    IMMLAB_URL: ${IMMLAB_URL:-http://localhost:8000}
    IMMLAB_MATCHERS: ${IMMLAB_MATCHERS:-}
    IMMLAB_TRUSTED_PROXIES: ${IMMLAB_TRUSTED_PROXIES:-}
  volumes:
    - home:/data

x-worker: &worker
  <<: *app
  shm_size: 2gb
  stop_grace_period: 45s # to write a checkpoint
  depends_on:
    web: { condition: service_healthy }

x-train-check: &train-check
  test: [CMD, immlab, worker, --queue, train, --ping]
  interval: 30s
  start_period: 30s

services:
  web:
    <<: *app
    command: [immlab, serve, --host, 0.0.0.0, --no-browser, --no-workers]
    ports:
      - ${IMMLAB_LISTEN:-127.0.0.1:8000}:8000
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 60s

  train:
    <<: *worker
    command: [immlab, worker, --queue, train]
    healthcheck: *train-check

  train-gpu:
    <<: *worker
    profiles: [gpu]
    command: [immlab, worker, --queue, train, --device, cuda]
    healthcheck: *train-check
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  interactive:
    <<: *worker
    command: [immlab, worker, --queue, interactive]
    healthcheck:
      <<: *train-check
      test: [CMD, immlab, worker, --queue, interactive, --ping]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: immlab
      POSTGRES_PASSWORD: ${IMMLAB_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, immlab]
      interval: 5s
      retries: 12

  # Holds only wake-up messages and calls in flight, so it keeps nothing on disk.
  redis:
    image: redis:7.2
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${IMMLAB_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${IMMLAB_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  home:
  database:
