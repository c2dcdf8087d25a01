#!/bin/sh
# Usage: backup.sh DATABASE FOLDER COPIES-TO-KEEP
set -eu
database=$1 folder=$2 keep=$3

mkdir -p "$folder"
copy=$folder/$(date -u +%Y%m%d-%H%M%S)-$PYCRON_RUN_ID.db
trap 'rm -f "$copy.part"' EXIT
sqlite3 -readonly "$database" ".backup '$copy.part'"
test "$(sqlite3 "$copy.part" 'PRAGMA integrity_check')" = ok
mv "$copy.part" "$copy"
echo "saved $copy"

# Old copies go only once the new one is known to be good.
ls -t "$folder"/*.db | tail -n "+$((keep + 1))" | while read -r old; do rm -v "$old"; done
