# Each step works on its slot's day, not on today, so that it can be run again later.
set -eu
day=${PYCRON_SCHEDULED_AT%%T*}

case $1 in
orders)
    mkdir -p data
    printf 'tea,1350\nteapot,2400\n' > "data/$day.csv"
    echo "FILE=data/$day.csv" >> "$PYCRON_OUTPUT"
    ;;
total)
    awk -F, '{ sum += $2 } END { print "ITEMS=" NR; print "CENTS=" sum }' \
        "$PYCRON_IN_FILE" >> "$PYCRON_OUTPUT"
    ;;
convert)
    rate=$(cat rate.txt)
    awk -F, -v rate="$rate" '{ sum += $2 } END { print "PENCE=" sum * rate }' \
        "$PYCRON_IN_FILE" >> "$PYCRON_OUTPUT"
    ;;
report)
    echo "$day: $PYCRON_IN_ITEMS items, $PYCRON_IN_CENTS cents, $PYCRON_IN_PENCE pence" |
        tee "data/$day.txt"
    ;;
esac
