"""The readers. Files and arrays hold pixels, and stacks and mosaics wrap other readers."""
