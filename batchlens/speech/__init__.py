"""Export Whisper adapters to ONNX and compare their WER. The only package that imports torch."""
