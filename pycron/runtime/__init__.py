"""What the loop waits on and hands work to: parts, descriptors, signals and threads."""
