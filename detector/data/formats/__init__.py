"""One reader for each label format. `registry` dispatches files to them."""
