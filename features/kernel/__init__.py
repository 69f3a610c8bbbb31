"""The feature kernel: the one implementation of everything that a model sees.

Spark calls it on Arrow batches, and `slatewise export scorer` copies this package as it is. So its
modules import only each other (relatively), NumPy, SciPy's sparse matrices and safetensors;
`scorer`, which only the export uses, adds ONNX Runtime and FAISS.
"""
