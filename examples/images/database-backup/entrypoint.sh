#!/bin/sh
set -e
job='/usr/local/bin/backup.sh "shop-$(date +\%Y\%m\%d-\%H\%M)" > /proc/1/fd/1 2> /proc/1/fd/2'
printf '%s %s\n' "$SCHEDULE" "$job" | crontab -
exec "$@"
