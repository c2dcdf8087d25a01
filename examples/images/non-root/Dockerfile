# The container runs as an ordinary user. Debian's cron needs the chmod for that.
# Expect in /home/app/sync.log: synced by app
ARG BASE=debian:bookworm-slim
FROM $BASE

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY jobs /tmp/jobs
RUN useradd --create-home app && crontab -u app /tmp/jobs && chmod u+s /usr/sbin/cron

USER app
WORKDIR /home/app
CMD ["cron", "-f"]
