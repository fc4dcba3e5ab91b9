# Gives the workers a GPU. Without one they do not start, rather than fall back to the CPU.
#
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up -d

x-gpu: &gpu
  environment:
    HARDSHOT_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  evaluate: *gpu
  train: *gpu
