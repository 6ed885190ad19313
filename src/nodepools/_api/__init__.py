"""The handles. A verb here only builds an operation from its arguments, and runs it."""
