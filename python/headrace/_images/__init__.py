"""Images for training: datasets, transforms and the loader."""
