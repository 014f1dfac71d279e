"""From torch networks to ONNX bundles."""
