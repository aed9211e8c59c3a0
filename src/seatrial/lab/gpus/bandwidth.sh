#!/bin/sh
# A stand-in for a site's benchmark: one figure for each card that it was given.
cards=$("${0%/*}/nvidia-smi" --query-gpu=index --format=csv,noheader) || { echo "$cards"; exit 1; }
[ -e "${0%/*}/../nodes/$SEATRIAL_LAB_NODE/slow" ] && speed=12.4 || speed=55.2
for card in $cards; do
  echo "Device $card: host to device $speed GB/s"
done
echo "Result = PASS"
