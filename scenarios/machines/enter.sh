# Runs the site's set-up, and then the agent. Given: _python, _agent, _order, _mark, and the function `prepare`.
# Descriptor 3 comes from the runner. When it closes, the runner has gone, and a set-up that hangs must end too.
printf '\n%s {"event": "entered"}\n' "$_mark" >&2
(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
_watcher=$!
dismiss() { kill -s KILL "$_watcher"; wait "$_watcher"; } 2>/dev/null
trap dismiss EXIT
prepare >&2 3<&-
trap - EXIT
dismiss

for _candidate in "${_python:-python3}" "${_python:-/usr/libexec/platform-python}"; do
  if command -v "$_candidate" >/dev/null 2>&1; then
    exec "$_candidate" -B -c "$_agent" "$_mark" "$_order" <&3 3<&-
  fi
done
echo "there is no ${_python:-python3}" >&2
exit 127
