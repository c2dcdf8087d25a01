"""Answers in sentences: why a job did or did not run, and what an answer would hide."""
