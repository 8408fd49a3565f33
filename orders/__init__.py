"""Orders, the HTTP API, the customer's pages and the checkout."""
