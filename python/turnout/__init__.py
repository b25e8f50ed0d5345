"""Lazy tensors that compile to fused kernels, with the names of the array API standard."""

from turnout import (
    _arrays,
    _control,
    _core,
    _derivatives,
    _documentation,
    _errors,
    _inspection,
    _models,
    _sets,
    _transforms,
    _weights,
)
from turnout import _methods as _methods
from turnout import distributed as distributed
from turnout import fft as fft
from turnout import linalg as linalg
from turnout import nn as nn
from turnout import optim as optim
from turnout import random as random
from turnout import signal as signal
from turnout import tree as tree
from turnout._arrays import *  # noqa: F403
from turnout._control import *  # noqa: F403
from turnout._core import *  # noqa: F403
from turnout._derivatives import *  # noqa: F403
from turnout._futures import *  # noqa: F403
from turnout._inspection import *  # noqa: F403
from turnout._models import *  # noqa: F403
from turnout._options import options as options
from turnout._sets import *  # noqa: F403
from turnout._transforms import *  # noqa: F403
from turnout._weights import *  # noqa: F403

for _module in (
    _arrays,
    _control,
    _derivatives,
    _inspection,
    _models,
    _sets,
    _transforms,
    _weights,
):
    for _name in _module.__all__:
        if isinstance(globals()[_name], type(_errors.public)):
            globals()[_name] = _errors.public(globals()[_name], _name)

_documentation.document(globals())
for _kind in (_core.Tensor, _core.Model, _core.Session):
    _documentation.document_methods(_kind, _kind.__name__)
