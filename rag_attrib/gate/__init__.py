"""From scores to support: plain functions of numbers and text, with no model."""
