"""The two targets for Windows, and a model that exercises their conventions."""

from typing import NamedTuple

from helpers.onnx_models import make_model, random


class Flavour(NamedTuple):
    """A triple, and the files of a bundle called `net`."""

    triple: str
    object: str
    archive: str
    dll: str
    imports: str


FLAVOURS = {
    "msvc": Flavour("x86_64-pc-windows-msvc", "net.obj", "net.lib", "net.dll", "net.dll.lib"),
    "mingw": Flavour("x86_64-w64-mingw32", "net.o", "libnet.a", "libnet.dll", "libnet.dll.a"),
}


def make_attention(rows=40, width=16):
    """With its inputs. Its kernel has a frame of several pages, and fills the vector registers."""
    feeds = {"x": random(2, rows, width)}
    nodes = """t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Softmax(s) a = MatMul(p, x)
               y = MatMul(a, w)"""
    return make_model(nodes, feeds, {"w": random(width, 24)}), feeds
