"""`opsched.optimize`: searching the choices of the rules, and of users' strategies."""
