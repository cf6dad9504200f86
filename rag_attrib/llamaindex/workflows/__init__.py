"""An app's own `Workflow`."""
