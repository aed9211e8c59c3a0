# Prints a word, which is $1 and $2 joined, on each stream, and exits with status $3.
# Ray copies a job's command into its log, so the word must not stand whole in the command.
echo "out $1$2"
echo "err $1$2" >&2
exit "$3"
