# The init script starts cron in the background, and tail keeps the container alive.
# Expect in output: report written by root
ARG BASE=debian:bookworm-slim
FROM $BASE

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY jobs /tmp/jobs
RUN /usr/bin/crontab /tmp/jobs && touch /var/log/cron.log

HEALTHCHECK CMD service cron status
CMD service cron start && tail -f /var/log/cron.log
