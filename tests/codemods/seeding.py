"""Puts into real code the slips that people make."""

import ast
import random


def _slip(node):
    """What the node becomes, if some slip fits it."""
    match node:
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if left == name:
            return ast.AugAssign(target, operator, right)
        case ast.Call(ast.Attribute(receiver, "contiguous" | "clone" | "long" | "bool" | "detach"), []):
            return receiver
        case ast.Call(ast.Attribute(receiver, "reshape" | "repeat" as name), arguments, keywords):
            return ast.Call(ast.Attribute(receiver, "view" if name == "reshape" else "expand"), arguments, keywords)
        case ast.Call(
            ast.Attribute(receiver, "masked_fill" | "mul" | "clamp" | "scatter" as name), arguments, keywords
        ):
            return ast.Call(ast.Attribute(receiver, f"{name}_"), arguments, keywords)
        case ast.Call(ast.Attribute(_, "ReLU" | "Dropout" | "relu" | "dropout") as callee, arguments, []):
            return ast.Call(callee, arguments, [ast.keyword("inplace", ast.Constant(True))])
        case ast.BinOp(left, ast.FloorDiv(), right):
            return ast.BinOp(left, ast.Div(), right)
        case ast.UnaryOp(ast.Invert(), mask):
            return ast.BinOp(ast.Constant(1), ast.Sub(), mask)
    return None


def seeded(text, seed):
    """The text with about half of the slips that fit it."""
    chance = random.Random(seed)

    class Seed(ast.NodeTransformer):
        def visit(self, node):
            slip = _slip(node := self.generic_visit(node))
            return slip if slip is not None and chance.random() < 0.5 else node

    return ast.unparse(ast.fix_missing_locations(Seed().visit(ast.parse(text)))) + "\n"
