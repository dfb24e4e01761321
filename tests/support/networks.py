"""Small networks in a user's own loop, and ONNX files that are written by hand to stand for their exports."""

import torch
from onnx import TensorProto, helper
from torch import nn

import gmooar


class Blurring(nn.Module):
    """Restores an image, and pays for its contrast. So one end of the slider is sharp, and the other is grey."""

    def __init__(self):
        super().__init__()
        self.filter = nn.Conv2d(3, 3, 3, padding=1)
        self.head = nn.Linear(3, 3)

    def forward(self, images):
        restored = self.filter(images - 0.5)
        contrast = restored.square().mean(dim=(1, 2, 3))
        logits = self.head(restored.mean(dim=(2, 3)))
        return {"restored": restored + 0.5, "contrast": contrast, "logits": logits, "total": contrast.mean()}


def make_images(count, seed, side=16):
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    return nn.functional.interpolate(coarse, size=(side, side), mode="bilinear")


def compute_losses(module, images):
    output = module(images)
    return {"error": (output["restored"] - images).square().mean(), "contrast": output["total"]}


def make_net(module=None):
    torch.manual_seed(0)
    return gmooar.condition(module or Blurring(), {"error": 1, "contrast": (0.03, 10)}, solutions=5)


def train_blurring(net, steps=120):
    images, held_out = make_images(16, seed=0), make_images(5, seed=1)
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(steps):
        net.sample_preference()
        loss = net.scalarize(compute_losses(net, images))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return net.to_model(lambda module: compute_losses(module, held_out))


def describe_value(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def make_constant(name, values, kind=TensorProto.FLOAT, shape=None):
    tensor = helper.make_tensor(name, kind, [len(values)] if shape is None else shape, values)
    return helper.make_node("Constant", [], [name], value=tensor)


def make_onnx(nodes, shape=("rows", 2), functions=(), domains=(), **parts):
    """A graph from `x` and `preference` to `y`."""
    inputs = [describe_value("x", shape), describe_value("preference", [2])]
    graph = helper.make_graph(nodes, "slider", inputs, [describe_value("y", None)], **parts)
    opsets = [helper.make_opsetid("", 18), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9).SerializeToString()


def make_scaling(shape=("rows", 2)):
    """y = x * preference"""
    return make_onnx([helper.make_node("Mul", ["x", "preference"], ["y"])], shape)


def _sum_x_as_integer():
    return [
        helper.make_node("ReduceSum", ["x"], ["sum"], keepdims=0),
        helper.make_node("Cast", ["sum"], ["count"], to=TensorProto.INT64),
    ]


def make_looping():
    """y = x, after as many turns of a loop as x sums to."""
    inputs = [describe_value("turn", [], TensorProto.INT64), describe_value("go", [], TensorProto.BOOL)]
    nodes = [helper.make_node("Identity", ["go"], ["go on"]), helper.make_node("Identity", ["old"], ["new"])]
    outputs = [describe_value("go on", [], TensorProto.BOOL), describe_value("new", None)]
    body = helper.make_graph(nodes, "body", [*inputs, describe_value("old", None)], outputs)
    always = make_constant("always", [True], TensorProto.BOOL, shape=[])
    return make_onnx(
        [*_sum_x_as_integer(), always, helper.make_node("Loop", ["count", "always", "x"], ["y"], body=body)]
    )


def make_growing():
    """y is as many zeros as x sums to."""
    nodes = [
        make_constant("flat", [1], TensorProto.INT64),
        helper.make_node("Reshape", ["count", "flat"], ["shape"]),
        helper.make_node("ConstantOfShape", ["shape"], ["y"]),
    ]
    return make_onnx([*_sum_x_as_integer(), *nodes])
