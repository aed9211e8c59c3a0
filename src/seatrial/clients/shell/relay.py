"""Runs the script on standard input through any testinfra backend, in a process that can be killed at a deadline."""

import sys

import testinfra


def main(host: str) -> int:
    result = testinfra.get_host(host).run("sh -c %s", sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(result.stdout_bytes)
    sys.stderr.buffer.write(result.stderr_bytes)
    return int(result.rc)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
