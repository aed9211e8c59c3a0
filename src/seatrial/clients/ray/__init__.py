"""Ray, through its Jobs REST API and through ray://."""
