"""One module for each matcher, with the name that recipes use. Each module exports its class as MATCHER."""
