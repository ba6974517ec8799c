"""Whisper adapters to ONNX, and the proof that WER held. The only package that imports torch."""
