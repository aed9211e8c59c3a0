# Reads the cards and touches none. Given: limit.
part report report
