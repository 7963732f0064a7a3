"""One module for each paper. `base` defines their interface, and `components` holds the code that they share."""
