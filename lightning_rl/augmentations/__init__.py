"""Image augmentations, and the images that they blend into observations."""
