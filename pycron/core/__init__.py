"""Every scheduling decision. No I/O and no clock: (event, now) in, actions out."""
