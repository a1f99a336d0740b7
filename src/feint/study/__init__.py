"""Studies: a file expands to tasks, which run locally or on Ray, and whose results are cached by content."""
