"""Attribution methods: each chooses what to ablate and returns an `Attribution`."""
