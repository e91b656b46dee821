"""From sources of images to one decoded store, labels and splits."""
