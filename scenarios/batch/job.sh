# Runs a check's script under the site's wrapper, between markers that only running it can produce.
if [ ! -f "$SEATRIAL_SCRIPT" ] || ! cd "$SEATRIAL_FOLDER"; then
    echo "this node does not see $SEATRIAL_FOLDER" >&2
    exit 97
fi
echo "seatrial-$(($SEATRIAL_PRODUCT)) begins on ${SEATRIAL_NODE%% *}"
eval "$SEATRIAL_WRAPPER /bin/sh \"\$SEATRIAL_SCRIPT\"" </dev/null
code=$?
printf '\nseatrial-%s ends with %s\n' "$(($SEATRIAL_PRODUCT))" "$code"
exit "$code"
