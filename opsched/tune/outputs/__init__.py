"""What is written of a search's result: a report, JSON, and a script that rebuilds the winner."""
