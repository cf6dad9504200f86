"""The guard, its policies, streaming, calibrating and telemetry."""
