# Three machines with a crontab each, and one page for them all. In this folder:
#   docker compose up --build --detach
#   docker compose exec web pycron fleet
#   docker compose exec web pycron web --link
# Then end one, and within a minute another says in its log that it is silent:
#   docker compose kill db2
#   docker compose logs --follow
x-machine: &machine
  build: ../..
  environment:
    PYCRON_FLEET: redis://redis:6379
    PYCRON_SILENT_AFTER: 20s
    # In earnest, set PYCRON_NOTIFY to the URL of your chat or pager instead.
    PYCRON_NOTIFY_COMMAND: cat >> /var/lib/pycron/alerts.jsonl
  depends_on: [redis]
  restart: unless-stopped

services:
  # A fixed host name makes each new container the same machine as the last.
  app:
    <<: *machine
    hostname: app
    volumes: ["./app:/etc/pycron:ro"]
  db1:
    <<: *machine
    hostname: db1
    volumes: ["./db:/etc/pycron:ro"]
  db2:
    <<: *machine
    hostname: db2
    volumes: ["./db:/etc/pycron:ro"]

  web:
    build: ../..
    command: pycron web 0.0.0.0:8080
    environment:
      PYCRON_FLEET: redis://redis:6379
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      disable: true  # the image's check looks for a scheduler, and this runs none
    depends_on: [redis]
    restart: unless-stopped

  redis:
    image: redis:7
    restart: unless-stopped
