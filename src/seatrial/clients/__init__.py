"""One typed client per system. Clients know nothing of pytest, Allure or the lab."""
