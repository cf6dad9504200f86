"""Literals as exact spans with typed values: what must match to the letter or the digit."""
