# Runs a site's own command. Given: limit, command.
part command bounded "$limit" sh -c "$command"
