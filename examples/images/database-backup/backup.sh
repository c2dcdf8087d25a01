#!/bin/bash
set -euo pipefail
dump=/backups/$1.sql.gz
sqlite3 /data/shop.db .dump | gzip > "$dump"
echo "$dump holds $(zgrep -c '^INSERT' "$dump") rows"
