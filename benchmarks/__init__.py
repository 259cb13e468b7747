"""Some of these call the engine in their own process, which is therefore set up as the command's is."""

from sandlatch.cli import tune_libraries

tune_libraries()
