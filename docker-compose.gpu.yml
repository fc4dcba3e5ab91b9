# Gives each worker a GPU, by its index or UUID in `nvidia-smi -L`. Without one they do not start,
# rather than fall back to the CPU.
#
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up -d

services:
  evaluate: &on-the-first-card
    environment:
      HARDSHOT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${HARDSHOT_EVALUATE_GPU:-0}"], capabilities: [gpu]}

  # It shares that card, since a classifier that was learned on a GPU is slower on a CPU.
  predict: *on-the-first-card

  train:
    environment:
      HARDSHOT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${HARDSHOT_TRAIN_GPU:-0}"], capabilities: [gpu]}

  # A second evaluating worker, on another card. Add `--profile evaluate-2` to start it.
  evaluate-2:
    extends: {file: docker-compose.yml, service: evaluate}
    profiles: [evaluate-2]
    environment:
      HARDSHOT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${HARDSHOT_EVALUATE_2_GPU:-1}"], capabilities: [gpu]}
