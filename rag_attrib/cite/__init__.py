"""Citations, markers and references."""
