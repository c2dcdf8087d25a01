"""`run --metrics`, served by the scheduler itself."""
