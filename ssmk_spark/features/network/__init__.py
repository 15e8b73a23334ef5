"""A pretrained network as an ONNX graph: where it comes from, and how an image goes through it.

    a hub name --> a model folder --(export, once)--> an ONNX file --> Network --> patch vectors, pooled vector

`finding` goes from the user's setting to a `Network`, on the driver, and `export` is the only module that needs
torch. Tasks use `graph` and `preprocessing`, which need only ONNX Runtime.
"""
