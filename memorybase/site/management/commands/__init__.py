"""One module for each `memorybase` command. A command's `help` is what `--help` prints."""
