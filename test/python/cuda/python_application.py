"""Runs a model on arrays in the stand-in driver's memory. test_device_arrays.py starts it."""

import ctypes
import gc
import sys

import numpy as np
import pytest

import convoy
from convoy.run import cuda_driver
from convoy.run.device_arrays import DeviceArray

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
CAPSULE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def as_if_on(device_type, capsule):
    """The device's type follows the data pointer in DLPack's struct."""
    tensor = CAPSULE(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + 8).value = device_type
    return capsule


class ByInterface:
    def __init__(self, array, **changes):
        with cuda_driver.on_device(0):
            address = cuda_driver.allocate(array.nbytes)
            cuda_driver.upload(address, array)
        found = array.__array_interface__ | {"data": (address, False)}
        self.__cuda_array_interface__ = found | changes


class ByDLPack:
    """numpy makes and takes the capsules, so it is the judge of their layout."""

    def __init__(self, interface):
        holder = type("Holder", (), {"__array_interface__": interface})
        self.view = np.asarray(holder())

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream == 1
        return as_if_on(2, self.view.__dlpack__())


def from_dlpack(array):
    """What makes this module a library of arrays."""
    assert array.__dlpack_device__() == (2, 0)
    capsule = as_if_on(1, array.__dlpack__(stream=1, max_version=(1, 0)))
    made = ByDLPack(X.__array_interface__)
    made.view = np.from_dlpack(type("Holder", (), {"__dlpack__": lambda *a, **k: capsule})())
    return made


def contents(address, shape=X.shape, dtype=X.dtype):
    with cuda_driver.on_device(0):
        cuda_driver.download(array := np.empty(shape, dtype), address)
    return array


def interface(model):
    ByInterface.__module__ = "builtins"
    x = ByInterface(X)
    y = model.run({"x": x})["y"]
    address = y.__cuda_array_interface__["data"][0]
    assert isinstance(y, DeviceArray) and (y.shape, y.dtype) == (X.shape, X.dtype)
    again = model.run({"x": y})["y"].__cuda_array_interface__["data"][0]
    np.testing.assert_array_equal(contents(address), X.clip(0))
    np.testing.assert_array_equal(contents(again), X.clip(0))
    assert address != again == model.run({"x": x})["y"].__cuda_array_interface__["data"][0]


def dlpack(model):
    y = model.run({"x": ByDLPack(ByInterface(X).__cuda_array_interface__)})["y"]
    gc.collect()
    model.run({"x": ByInterface(-X)})  # It must not get the memory that the capsule holds.
    assert isinstance(y, ByDLPack) and (y.view.shape, y.view.dtype) == (X.shape, X.dtype)
    np.testing.assert_array_equal(contents(y.view.ctypes.data), X.clip(0))


def detections(model):
    ByInterface.__module__ = "builtins"
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]], np.float32)
    scores = np.array([[[0.9, 0.8, 0.7]]], np.float32)
    kept = model.run({"boxes": ByInterface(boxes), "scores": ByInterface(scores)})["kept"]
    address = kept.__cuda_array_interface__["data"][0]
    assert contents(address, kept.shape, kept.dtype).tolist() == [[0, 0, 0], [0, 0, 2]]
    with pytest.raises(convoy.ConvoyError, match="'scores' is not on the GPU"):
        model.run({"boxes": ByInterface(boxes), "scores": scores})


def varying(model):
    ByInterface.__module__ = "builtins"
    for rows in (*range(1, 41), 2):
        x = np.resize(X, (rows, 4))
        y = model.run({"x": ByInterface(x)})["y"]
        np.testing.assert_array_equal(
            contents(y.__cuda_array_interface__["data"][0], y.shape), x.clip(0)
        )
    (inputs := model.pinned_inputs({"x": X.shape}))["x"][...] = X
    np.testing.assert_array_equal(model.run(inputs)["y"], X.clip(0))
    with pytest.raises(convoy.ConvoyError, match=r"compiled for \(1:40, 4\)"):
        model.run({"x": ByInterface(np.resize(X, (41, 4)))})


def misfits(model):
    for complaint, x in {
        "has shape": ByInterface(X.T.copy()),
        "has dtype": ByInterface(X.astype(np.int32)),
        "must be C-contiguous": ByInterface(X, strides=(4, 12)),
        "it has a mask": ByInterface(X, mask=X),
        "cannot be read on the GPU": ByInterface(X, data=(X.ctypes.data, False)),
    }.items():
        with pytest.raises(convoy.ConvoyError, match=complaint):
            model.run({"x": x})


def pinned(model):
    inputs = model.pinned_inputs()
    inputs["x"][...] = X
    np.testing.assert_array_equal(model.run(inputs)["y"], X.clip(0))
    del inputs


globals()[sys.argv[1]](convoy.load(sys.argv[2]))
gc.collect()
