"""The values that travel: sources, the parsed request, the attribution and the verdict."""
