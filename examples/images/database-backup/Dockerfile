# A database backup whose schedule comes from a variable, piped into crontab at start-up.
# Expect in output: shop-\d{8}-\d{4}\.sql\.gz holds 3 rows
ARG BASE=debian:bookworm-slim
FROM $BASE

RUN apt-get update && apt-get install -y --no-install-recommends sqlite3 \
    && rm -rf /var/lib/apt/lists/*

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

RUN mkdir /data /backups \
    && sqlite3 /data/shop.db 'create table orders (id); insert into orders values (1), (2), (3)'
COPY backup.sh entrypoint.sh /usr/local/bin/

ENV SCHEDULE="* * * * *"
HEALTHCHECK CMD kill -0 "$(cat /var/run/crond.pid)"
ENTRYPOINT ["entrypoint.sh"]
CMD ["/usr/sbin/cron", "-f"]
