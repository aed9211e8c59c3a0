# Says which cards this work can reach, then holds on to its own. Given: limit, stay.
look
exec sleep "$stay"
