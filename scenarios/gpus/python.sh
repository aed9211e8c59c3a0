# Sets `python` to the node's Python, unless it names one already. A bare `python` comes last: it may be Python 2.
find_python() {
  for candidate in "${python:-python3}" "${python:-/usr/libexec/platform-python}" "${python:-python}"; do
    command -v "$candidate" >/dev/null 2>&1 && python=$candidate && return
  done
  echo "there is no ${python:-Python}"
  return 127
}
