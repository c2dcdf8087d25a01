"""The orders that take more work than `Connection.ask`, such as planning or waiting."""
