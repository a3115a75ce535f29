"""Views of the layers and the matching inside a model, for one image."""
