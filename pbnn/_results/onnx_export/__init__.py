"""A fit as an ONNX graph: its predictions again, in operators that run without Python."""
