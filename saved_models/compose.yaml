# Serves this folder's policies: REST on port 8501 and gRPC on 8500.
# TF Serving has no authentication, so the ports are open to this machine alone.
services:
  serving:
    image: tensorflow/serving:latest
    command:
      - --model_config_file=/models/models.config
      - --file_system_poll_wait_seconds=1
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - .:/models:ro
