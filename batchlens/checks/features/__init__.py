"""What the rules about pictures, sound and time series measure."""
