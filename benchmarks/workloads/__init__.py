"""Programs that the benchmarks time as whole processes."""
