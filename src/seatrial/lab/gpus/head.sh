#!/bin/sh
# `head`, which gives each simulated node a memory of its own.
if [ "$*" != "-n 1 /proc/meminfo" ]; then
  command -p head "$@"
elif [ -e "${0%/*}/../nodes/$SEATRIAL_LAB_NODE/small" ]; then
  echo "MemTotal:       528482304 kB"
else
  echo "MemTotal:       2113929216 kB"
fi
