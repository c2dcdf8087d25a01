"""Gives the orders that need more than one `Connection.ask`, such as planning or waiting."""
