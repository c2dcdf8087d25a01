# A PHP framework's scheduler, called each minute from /etc/cron.d as the web server's user.
# Expect in /var/www/html/storage/schedule.log: scheduled by www-data
ARG BASE=php:8-cli
FROM $BASE

# Was: RUN apt-get update && apt-get install -y --no-install-recommends cron
COPY --from=pycron-bundle /opt/pycron /opt/pycron
RUN /opt/pycron/bin/pycron install-shims

WORKDIR /var/www/html
COPY artisan ./
RUN mkdir storage && chown www-data:www-data storage
COPY scheduler /etc/cron.d/scheduler
RUN chmod 0644 /etc/cron.d/scheduler

CMD ["cron", "-f", "-L", "15"]
