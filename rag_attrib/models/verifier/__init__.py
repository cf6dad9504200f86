"""The entailment model that reads each claim's evidence."""
