# Three replicas that share one crontab. In this folder:
#   docker compose up --build --detach
#   docker compose exec cron pycron nodes
services:
  cron:
    build: ../..
    deploy:
      replicas: 3
    environment:
      PYCRON_REDIS: redis://redis:6379
      PYCRON_CLUSTER: example
    depends_on: [redis]
    restart: unless-stopped

  redis:
    image: redis:7
    # Every claim is on disk before it is confirmed, and none is evicted.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    restart: unless-stopped

volumes:
  redis:
