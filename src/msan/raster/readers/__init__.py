"""The readers. Files and arrays hold pixels, and the rest wrap other readers."""
