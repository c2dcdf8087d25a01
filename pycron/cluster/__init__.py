"""The core's state, shared between machines through Redis."""
