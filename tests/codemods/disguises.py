"""Changes of a program's text that change nothing in what it does."""

import ast
import io
import tokenize

MISLEADING = "# no_grad inplace=True .backward() step( Variable( global x; cache_clear import * torch yield def "


def respaced(text):
    """Spaces between all tokens, a line break inside every bracket, and a misleading comment on every line."""
    lines, words, depth, indent = [], [], 0, 0
    for token in tokenize.generate_tokens(io.StringIO(ast.unparse(_without_f_strings(text)) + "\n").readline):
        indent += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
        if token.type == tokenize.NEWLINE:
            lines.append("\t" * indent + "  ".join(words) + MISLEADING)
            words = []
        elif token.string.strip():
            depth += (token.string in "([{") - (token.string in ")]}")
            breaks = depth and token.string in "([{,"
            words.append(f"{token.string} {MISLEADING}\n" if breaks else token.string)
    return "\n".join(lines) + "\n"


def _without_f_strings(text):
    """From Python 3.12 on they are several tokens, which must not be parted."""

    class AsCall(ast.NodeTransformer):
        def visit_JoinedStr(self, node):
            parts = [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
            return ast.Call(ast.Attribute(ast.Constant(""), "format"), [self.visit(part) for part in parts], [])

    return AsCall().visit(ast.parse(text))


def reimported(text):
    """Every member of torch that the file uses is imported on its own, under a name that says nothing."""
    module = ast.parse(text)
    meanings, imported = {}, {}
    for statement in module.body:
        for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
            dotted = f"{statement.module}.{alias.name}" if isinstance(statement, ast.ImportFrom) else alias.name
            if dotted.partition(".")[0] == "torch" and alias.name != "*":
                name = alias.asname or alias.name.partition(".")[0]
                meanings[name] = "torch" if name == "torch" else dotted
    names = [node for node in ast.walk(module) if isinstance(node, ast.Name | ast.arg)]
    rebound = {
        getattr(node, "id", None) or node.arg for node in names if not isinstance(getattr(node, "ctx", 0), ast.Load)
    }

    class Respell(ast.NodeTransformer):
        def visit_Attribute(self, node):
            head, dot, rest = ast.unparse(node).partition(".")
            dotted = meanings.get(head, "") + dot + rest
            is_member = head in meanings and head not in rebound and dotted.replace(".", "_").isidentifier()
            if not is_member or "." not in dotted or not isinstance(node.ctx, ast.Load):
                return self.generic_visit(node)
            return ast.Name(imported.setdefault(dotted, f"thing_{len(imported)}"))

        visit_Name = visit_Attribute

    Respell().visit(module)
    lines = [f"from {' import '.join(dotted.rsplit('.', 1))} as {name}\n" for dotted, name in imported.items()]
    return "".join(lines) + ast.unparse(module) + "\n"
