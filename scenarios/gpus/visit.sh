# Reads the host and its cards, then runs the CUDA probe on them. Given: limit, gpus, python, probe, ptx.
compute() {
  find_python && bounded "$limit" "$python" -c "$probe" "$ptx" "$gpus"
}

part began date +%s
part grant grant
[ "$granted" -gt "$gpus" ] 2>/dev/null && gpus=$granted
part host host
part report report
part compute compute
part ended date +%s
