"""Models that tell how likely each answer token is, given some of the sources."""
