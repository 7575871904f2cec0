"""One reader for each label format. Each has `read(files, place)`, which returns the `Labels` of each split."""
