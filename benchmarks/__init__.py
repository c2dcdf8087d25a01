"""Speed beside other schedulers, and behaviour under faults. Linux only."""
