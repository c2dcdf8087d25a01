# The start-up line saves the container's variables for cron, starts it, and follows a log.
# Expect in output: digest sent for eu-west
ARG BASE=debian:bookworm-slim
FROM $BASE

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

RUN (crontab -l; echo '* * * * * echo "digest sent for $REGION" >> /var/log/cron.log') | crontab - \
    && touch /var/log/cron.log

ENV REGION=eu-west
HEALTHCHECK CMD pidof cron
CMD printenv > /etc/environment && cron && tail -f /var/log/cron.log
