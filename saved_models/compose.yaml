# Serves this folder's policies: REST on port 8501 and gRPC on 8500.
# TF Serving has no authentication, so the ports are open to this machine alone.
services:
  serving:
    image: tensorflow/serving:2.19.1
    command:
      - --model_config_file=/models/models.config
      - --file_system_poll_wait_seconds=1
      # Without this the server reads models.config only as it starts.
      - --model_config_file_poll_wait_seconds=5
      # Without this it does not start if models.config has a label, since no version is loaded yet.
      - --allow_version_labels_for_unavailable_models=true
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - .:/models:ro
