"""A stand-in for a tensor of any shape, with which a loss can be tried before there is a minibatch."""

from typing import Any, NoReturn

from relayrl_nets.tensors.axes import Unrecordable
from relayrl_nets.tensors.tensor import Ranked, Recorded

_KNOWN = {*vars(Recorded), *Ranked._fields, "shape"}


class Shapeless:
    """Every operation of the recorded subset gives the stand-in back. Another method raises `Unrecordable`.

    What depends on a shape or a value, such as branching or unpacking, raises `TypeError`.
    """

    __array_ufunc__ = __iter__ = None
    ndim = 2

    def __getattr__(self, name: str) -> "Shapeless":
        if name in _KNOWN:
            return self
        # A column may be a dict of tensors, so a dict's methods are no sign of a loss that needs torch.
        raise (AttributeError if name.startswith("_") or hasattr(dict, name) else Unrecordable)(
            f"Tensor.{name}"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("The stand-in has no value.")

    def __call__(self, *args: Any, **kwargs: Any) -> "Shapeless":
        return self

    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = __abs__ = __call__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = __invert__ = __getitem__ = __call__
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __call__  # type: ignore[assignment]
