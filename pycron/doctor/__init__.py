"""Will these jobs work here? It looks at files, and runs nothing."""
