"""Every question and order, once. The CLI, the API, the pages and the metrics present them."""
