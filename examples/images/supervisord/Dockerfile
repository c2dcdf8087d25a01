# supervisord runs cron as one of the container's programs.
# Expect in /var/log/sweep.log: swept by root
ARG BASE=debian:bookworm-slim
FROM $BASE

RUN apt-get update && apt-get install -y --no-install-recommends supervisor \
    && rm -rf /var/lib/apt/lists/*

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY cron.conf /etc/supervisor/conf.d/
RUN echo '* * * * * root echo "swept by $(whoami)" >> /var/log/sweep.log' >> /etc/crontab

HEALTHCHECK CMD supervisorctl status cron | grep RUNNING
CMD ["supervisord", "-n", "-c", "/etc/supervisor/supervisord.conf"]
