"""Chart code that several apps use."""
