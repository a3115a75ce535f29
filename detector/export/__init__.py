"""Model export to formats that run without immlab."""
