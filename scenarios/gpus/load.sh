# Loads every card. Given: limit, python, program, order, SEATRIAL_GPUS.
load() {
  find_python && bounded "$limit" "$python" -c "$program" "$SEATRIAL_GPUS" "$order"
}

part load load
