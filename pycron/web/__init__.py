"""The dashboard and its JSON API, in a process of their own."""
