"""Query engines and chat engines."""
