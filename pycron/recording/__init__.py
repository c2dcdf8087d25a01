"""Keeping the record: the journal's batches, the bookmark, and the folder that holds both."""
