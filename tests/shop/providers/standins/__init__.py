"""Stateful imitations of Stripe and EasyPost on loopback. They follow the documented rules, and fail on request."""
