"""onnxruntime's Python interface, on libraries that are compiled as requests arrive."""
