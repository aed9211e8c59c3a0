# Appends the time to a file five times a second. It ends with its folder, even where a kill does not reach it.
left=$((SECONDS_AT_MOST * 5))
while [ "$left" -gt 0 ]; do
    date +%s.%N >>"$SEATRIAL_STEM.beats" || exit 1
    sleep 0.2 2>/dev/null || sleep 1
    left=$((left - 1))
done
