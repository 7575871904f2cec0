"""The layer through which every command writes its results."""

from jaxdet.outputs.manifest import MANIFEST_NAME, list_generated_files
from jaxdet.outputs.opening import open_output_directory, open_output_file
from jaxdet.outputs.transaction import OutputTransaction

__all__ = ["MANIFEST_NAME", "OutputTransaction", "list_generated_files", "open_output_directory", "open_output_file"]
