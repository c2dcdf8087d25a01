"""A fleet: machines with a crontab each, which report to one Redis and watch each other.

`member` is a scheduler's part in it, and `view` is what people see. Reports flow one way: nothing
that is read from Redis ever reaches the scheduler's core.
"""
