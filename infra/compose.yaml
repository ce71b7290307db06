name: morrow

x-image: &image
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true

x-prefect-credentials: &prefect-credentials
  PREFECT_API_AUTH_STRING: "morrow:${PREFECT_PASSWORD:?copy env.example to .env and fill it in}"

x-mlflow-credentials: &mlflow-credentials
  MLFLOW_TRACKING_USERNAME: morrow
  MLFLOW_TRACKING_PASSWORD: "${MLFLOW_PASSWORD:?copy env.example to .env and fill it in}"

x-database: &database
  MORROW_DATABASE: "morrow:${POSTGRES_PASSWORD:?copy env.example to .env and fill it in}@postgres:5432"

x-client: &client
  <<: [*prefect-credentials, *mlflow-credentials]
  PREFECT_API_URL: http://prefect:4200/api
  MLFLOW_TRACKING_URI: http://mlflow:5000

x-server-dependencies: &server-dependencies
  prefect: {condition: service_healthy}
  mlflow: {condition: service_healthy}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: morrow
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?copy env.example to .env and fill it in}"
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, morrow]
      interval: 5s
      retries: 20

  prefect:
    <<: *image
    command: [prefect-server.sh, 0.0.0.0, "4200"]
    environment:
      <<: [*database, *prefect-credentials]
    ports: ["${LISTEN_ON:-127.0.0.1}:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 30

  mlflow:
    <<: *image
    command: [mlflow-server.sh, 0.0.0.0, "5000", /data]
    environment:
      <<: [*database, *mlflow-credentials]
      MLFLOW_FLASK_SERVER_SECRET_KEY: "${MLFLOW_SECRET_KEY:?copy env.example to .env and fill it in}"
      MLFLOW_SERVER_ALLOWED_HOSTS: "mlflow:5000,127.0.0.1:5000,localhost:5000,${MLFLOW_HOSTS:-localhost}"
      # If empty, mlflow-server.sh uses https://HOST for each allowed host.
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: "${MLFLOW_ORIGINS:-}"
    ports: ["${LISTEN_ON:-127.0.0.1}:5000:5000"]
    volumes: ["mlflow:/data"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      retries: 30

  cpu-worker:
    <<: *image
    command: [sh, -c, "morrow init && morrow deploy && exec morrow worker --pool cpu"]
    environment:
      <<: *client
      TUSHARE_TOKEN: "${TUSHARE_TOKEN:-}"
      MORROW_NOTIFY: "${MORROW_NOTIFY:-}"
    volumes: ["workspace:/data", "home:/home/morrow"]
    depends_on: *server-dependencies

  gpu-worker:
    <<: *image
    command: [morrow, worker, --pool, gpu]
    environment: *client
    depends_on: *server-dependencies
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  postgres:
  mlflow:
  workspace:
  home:
