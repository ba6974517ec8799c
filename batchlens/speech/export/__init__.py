"""A Whisper adapter, merged into its base and written as ONNX."""
