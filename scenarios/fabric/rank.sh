# Starts the rank program with the node's Python. Given: python, program, engine, order.
find_python >&2 && exec "$python" -B -c "$program" "$engine" "$order"
