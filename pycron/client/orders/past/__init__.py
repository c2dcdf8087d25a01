"""Running the past again. The core decides who runs, and these bring it the journal's history."""
