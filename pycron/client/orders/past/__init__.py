"""Running the past again. The scheduler holds no history, so that is planned from the journal."""
