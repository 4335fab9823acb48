"""From torch encoders to ONNX model packs. Runs on a workstation."""
