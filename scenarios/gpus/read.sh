# Reads the host and its cards, and touches none. Given: limit.
part began date +%s
part host host
part report report
part ended date +%s
