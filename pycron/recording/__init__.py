"""The scheduler's record keeping: flushing the journal, saving the bookmark, and their folder."""
