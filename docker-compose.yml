# See docs/how-to/deployment.md. Put GMOOAR_TOKEN and POSTGRES_PASSWORD in a file named .env beside this one.
name: gmooar

x-gmooar: &gmooar
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: [files:/data]
  environment:
    GMOOAR_HOME: /data
    GMOOAR_DATABASE_URL: postgresql+psycopg://gmooar@postgres:5432/gmooar
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    GMOOAR_BROKER_URL: redis://redis:6379/0
    GMOOAR_TOKEN: ${GMOOAR_TOKEN:?choose a long random token}
    GMOOAR_MODELS: ${GMOOAR_MODELS:-}
    HF_HOME: /data/huggingface
    HF_TOKEN: ${HF_TOKEN:-}
    GMOOAR_ALLOWED_HOSTS: ${GMOOAR_ALLOWED_HOSTS:-}
    OMP_NUM_THREADS: ${OMP_NUM_THREADS:-1}
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *gmooar
  shm_size: 1gb
  healthcheck:
    test: [CMD, gmooar, worker, --check]
    interval: 60s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: gmooar
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, gmooar]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    # Nothing in it needs to last: lost messages are sent again.
    command: [redis-server, --port, "6379", --save, ""]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

  migrate:
    <<: *gmooar
    command: [gmooar, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *gmooar
    command: [gmooar, serve, --host, 0.0.0.0, --port, "8050", --workers, "0"]
    ports: ["${GMOOAR_PUBLISH:-127.0.0.1:8050}:8050"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8050/api/v1/health', trust_env=False).raise_for_status()"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *worker
    command: [gmooar, worker, --device, cpu]
    deploy: {replicas: 2}

  # One for each GPU. A container sees only its own, as cuda:0.
  gpu-0:
    <<: *worker
    profiles: [gpu]
    command: [gmooar, worker, --device, "cuda:0"]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]}}}

volumes:
  database:
  files:
