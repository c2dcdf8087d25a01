# The health check looks for a process named cron.
# Expect in output: feed fetched by root
ARG BASE=debian:bookworm-slim
FROM $BASE

RUN apt-get update && apt-get install -y --no-install-recommends procps \
    && rm -rf /var/lib/apt/lists/*

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY feed /etc/cron.d/feed
RUN chmod 0644 /etc/cron.d/feed

HEALTHCHECK --interval=30s CMD ["pgrep", "-x", "cron"]
CMD ["cron", "-f"]
