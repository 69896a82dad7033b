# MLflow on Postgres and S3, on loopback. Set POSTGRES_PASSWORD, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, then:
#   docker compose -f infra/compose.yaml up
name: raypruner

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose an S3 key}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose an S3 secret}

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a database password}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip.bind=0.0.0.0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  bucket:
    image: amazon/aws-cli:2.31.0
    entrypoint: [sh, -c, "aws s3 ls s3://raypruner || aws s3 mb s3://raypruner"]
    environment: &s3-client
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
    depends_on: [s3]
    restart: on-failure:20

  mlflow:
    build:
      dockerfile_inline: |
        FROM python:3.11-slim-bookworm
        RUN pip install --no-cache-dir mlflow==3.19.0 boto3 psycopg2-binary
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://raypruner/mlflow
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD}
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_started }

volumes:
  postgres:
  s3:
