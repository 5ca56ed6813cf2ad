"""Making traces: recording one, and writing a copy that is safe to share."""
