"""Ways to differentiate. Each takes a function and the numbers of its arguments."""

from support.pytorch import torch

func, forward_ad = torch.func, torch.autograd.forward_ad


def through_duals(function, _argnums):
    def tangent(*arguments):
        with forward_ad.dual_level(), torch.no_grad():
            result = function(*(forward_ad.make_dual(x, x.cos()) for x in arguments))
            return forward_ad.unpack_dual(result).tangent

    return tangent


def summed(function):
    return lambda *x: function(*x).sin().sum()


def nested(outer, inner):
    return lambda f, argnums: outer(inner(summed(f), argnums), argnums)


TRANSFORMS = {
    "duals": through_duals,
    "jvp": lambda f, _: lambda *x: func.jvp(f, x, tuple(map(torch.cos, x))),
    "grad": lambda f, argnums: func.grad(summed(f), argnums),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "jacfwd of each": lambda f, argnums: lambda *x: [func.jacfwd(f, i)(*x) for i in argnums],
    "hessian": lambda f, argnums: func.hessian(summed(f), argnums),
    "jacfwd of jacfwd": nested(func.jacfwd, func.jacfwd),
    "jacrev of jacfwd": nested(func.jacrev, func.jacfwd),
    "jacrev of jacrev": nested(func.jacrev, func.jacrev),
}
