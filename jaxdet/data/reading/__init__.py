"""From label files to a table: `layout` picks a reader in `formats`, and `assembly` joins its labels to the images."""
