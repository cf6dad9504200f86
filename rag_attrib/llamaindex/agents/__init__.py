"""`FunctionAgent`, `ReActAgent` and `AgentWorkflow`."""
