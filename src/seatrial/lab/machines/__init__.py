"""Three hosts with no scheduler."""
