"""One module for each way in which people keep images and labels."""
