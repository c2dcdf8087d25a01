# supercronic, as a user with no home, handing the container's variables to its jobs.
# Expect in output: queue invoices drained by nobody
ARG BASE=debian:bookworm-slim
FROM $BASE

# Was: the download of its binary to /usr/local/bin/supercronic.
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

COPY crontab /app/crontab
RUN supercronic -test /app/crontab

ENV QUEUE=invoices
USER nobody
HEALTHCHECK CMD ["pidof", "supercronic"]
CMD ["/usr/local/bin/supercronic", "/app/crontab"]
