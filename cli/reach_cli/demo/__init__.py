"""`reach demo`: example tools, a tour of the four stages, and steady traffic for the dashboard."""
