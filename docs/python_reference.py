"""Writes docs/reference/python/ from the docstrings: `python -m docs.python_reference`.

The source is parsed and not imported. A page describes the names that `PAGES` gives it, and then the records and type
aliases that their signatures lead to. The command also lists everything on those pages that has no description.
"""

import ast
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference/python"
NOTICE = "<!-- Generated from the docstrings by `python -m docs.python_reference`. Edit those, and not this page. -->"


class Page(NamedTuple):
    title: str
    about: str
    names: str
    """Paths inside `gmooar`, with spaces between them."""


PAGES = {
    "networks": Page(
        "Your own network",
        "Conditioning a module in your own loop, describing a problem for `fit`, and the model that either gives.",
        "condition network.conditioned.ConditionedModule watch watching.Watch Problem Objective FunctionProblem "
        "network.model.NetworkModel network.switching.SliderModule",
    ),
    "models": Page(
        "Fitting and models",
        "Training, loading, and what every trained model can do.",
        "fit load Model core.exportable.ExportableModel",
    ),
    "results": Page(
        "Fronts, points and selections",
        "The records that a model returns.",
        "schema.results.Front schema.results.Point schema.goal.Selection schema.goal.Goal schema.results.Summary "
        "schema.results.Snapshot schema.results.Step schema.results.Refinement",
    ),
    "tables": Page(
        "Tables",
        "A table as a problem, its model, and the scikit-learn estimator.",
        "TableProblem tabular.model.TableModel ParetoClassifier load_adult",
    ),
    "language-models": Page(
        "Language models",
        "Generating text and saving an adapter, and the trainer for rewards in TRL.",
        "language.model.TunedLanguageModel integrations.trl.GRPOTrainer",
    ),
    "trainers": Page(
        "Lightning and transformers",
        "Training a range of loss weights inside another library's trainer.",
        "integrations.lightning.ConditionedMixin integrations.transformers.ConditionedTrainer",
    ),
    "specs": Page(
        "Specs",
        "The fields of a run's spec, which are the same in Python, in a JSON file and over REST.",
        "schema.run.RunSpec schema.base.Training methods.spec.GmooarUSpec methods.spec.GmooarHvSpec "
        "tabular.spec.TableSpec tabular.objective_specs.classification.Classification "
        "tabular.objective_specs.regression.Regression tabular.objective_specs.fairness.Fairness "
        "tabular.objective_specs.recall.Recall tabular.objective_specs.recall.WorstClass "
        "language.spec.LanguageModelSpec schema.sweep.Sweep",
    ),
    "client": Page("The client", "Using a server from Python.", "Client client.SubmittedRun"),
    "plugins": Page("Plug-in methods", "The base classes of a training method of your own.", "MethodSpec Method"),
    "errors": Page(
        "Errors and warnings",
        "What the library and the client raise. All but `ApiError` can be imported from `gmooar.errors`. A wrong field "
        "of a spec raises pydantic's `ValidationError`, which like `InputError` is a `ValueError`.",
        "InputError errors.MissingDataError errors.WrongDataError TrainingError LimitNotMetError ApiError FitWarning "
        "errors.LimitNotMetWarning errors.OutOfRangeWarning errors.UnusualInputWarning errors.NotInStateDictWarning",
    ),
}

INTRODUCTION = """\
These pages describe each call and the records that it returns. Import the names that are written with `gmooar.` in
their signatures. You get objects of the other classes from calls, and can give a spec, a goal or a file's options as a
dict. What is described here keeps working in later releases. The other modules below `gmooar`, and the `gmooar_*`
packages, are internal."""

# These classes serve the library's own machinery too. Users call only the members that are named here.
ONLY_MEMBERS = {
    "Problem": "",
    "FunctionProblem": "",
    "TableProblem": "",
    "Objective": "",
    "ConditionedMixin": "condition conditioned scalarize to_model build_evaluate",
    "ConditionedTrainer": "conditioned scalarize to_model build_evaluate load_front",
    "GRPOTrainer": "objective_names reference_vectors set_preference to_model",
    "Method": "build_network step named_state losses jacobian dirichlet schedule descend",
    "MethodSpec": "kind title implementations adapts_vectors continuous",
}
# Members of any class that only the library, the commands or the server use.
INTERNAL_MEMBERS = {
    *("model_config", "conditioned", "problem", "fingerprint", "from_files", "to_files", "predict_file"),
    *("write_export", "copy_conditioner", "estimate_losses", "named_parameters", "zero_grad", "conditioner_config"),
    *("register_step_hook", "expect_steps", "describe_saved_data"),
}
# Records are listed by their fields. Only these have methods for users as well.
RECORD_METHODS = {"Front": "to_pandas", "Refinement": "losses gain", "SubmittedRun": "wait"}
INTERNAL_RECORDS = {"ProblemSpec", "Recipe", "ModelRecipe", "ResolvedSpec", "ObjectiveSpec", "Table"}
RECORD_BASES = ("BaseModel", "NamedTuple")


def resolve(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def is_record(member: griffe.Object) -> bool:
    if not isinstance(member, griffe.Class):
        return False
    bases = [str(base) for owner in (member, *member.mro()) for base in owner.bases]
    return "dataclass" in member.labels or any(base in RECORD_BASES for base in bases)


def format_type(annotation: object) -> str:
    """Format an annotation without its quotes, and without the validators that `Annotated` adds."""

    class Simplifier(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
            if ast.unparse(node.value) == "Annotated":
                return self.visit(node.slice.elts[0])
            return self.generic_visit(node)

    return ast.unparse(Simplifier().visit(ast.parse(str(annotation), mode="eval"))).replace("'", '"')


def read_field(field: griffe.Attribute) -> dict[str, str]:
    """Read the source of a field's default, and of the other arguments of its `Field(...)` if it has one."""
    if field.value is None:
        return {}
    value = ast.parse(str(field.value), mode="eval").body
    if not isinstance(value, ast.Call) or ast.unparse(value.func) != "Field":
        return {"default": ast.unparse(value)}
    arguments = {keyword.arg: ast.unparse(keyword.value) for keyword in value.keywords}
    return arguments | ({"default": ast.unparse(value.args[0])} if value.args else {})


def wrap(text: str, bullet: bool = False) -> str:
    indents = {"initial_indent": "- ", "subsequent_indent": "  "} if bullet else {}
    return textwrap.fill(" ".join(text.split()), 120, break_long_words=False, break_on_hyphens=False, **indents)


def format_signature(name: str, function: griffe.Function) -> str:
    parts = []
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        default = "" if stars or parameter.default is None else f"={parameter.default}".replace("'", '"')
        parts.append(f"{stars}{parameter.name}{default}")
    returns = "" if function.name == "__init__" else f" -> {format_type(function.returns)}"
    line = f"{name}({', '.join(parts)}){returns}"
    if len(line) > 88:
        arguments = textwrap.indent(textwrap.fill(", ".join(parts), 84, break_on_hyphens=False), "    ")
        line = f"{name}(\n{arguments}\n){returns}"
    return f"```python\n{line}\n```"


class Reference:
    """The pages of the reference.

    Attributes:
        pages: The Markdown of each page, by its file's name.
        undescribed: The paths of the names, members and arguments that have no description.
    """

    def __init__(self) -> None:
        self._package = griffe.load("gmooar", search_paths=[ROOT], docstring_parser="google", allow_inspection=False)
        self.undescribed: list[str] = []
        self._entries = {page: [resolve(self._package[name]) for name in PAGES[page].names.split()] for page in PAGES}
        self._homes = {entry.path: page for page, entries in self._entries.items() for entry in entries}
        self._exported = {resolve(self._package[str(name)]).path for name in self._package.exports}
        self.undescribed += sorted(self._exported - self._homes.keys())
        self.pages = {f"{page}.md": self._write_page(page) for page in PAGES}
        self.pages["README.md"] = self._write_overview()

    def _write_overview(self) -> str:
        blocks = [NOTICE, "# Python reference", INTRODUCTION]
        for page, (title, about, names) in PAGES.items():
            links = [self._link(entry, "README") for entry in self._entries[page][: len(names.split())]]
            blocks += [f"## [{title}]({page}.md)", wrap(about), wrap(", ".join(links))]
        return "\n\n".join(blocks) + "\n"

    def _write_page(self, page: str) -> str:
        self._page = page
        blocks = [NOTICE, f"# {PAGES[page].title}", wrap(PAGES[page].about)]

        for entry in self._entries[page]:  # the list grows as signatures lead to further records
            blocks.append(f"## {self._write_heading(entry)}")
            if isinstance(entry, griffe.Function):
                blocks += self._describe_call(self._name_import(entry), entry, entry)
            else:
                blocks += self._describe_class(entry)
        return "\n\n".join(blocks) + "\n"

    def _name_import(self, entry: griffe.Object) -> str:
        """Give the name under which users reach a function or class that `PAGES` lists."""
        names = [name for page in PAGES.values() for name in page.names.split()]
        return next(f"gmooar.{name}" for name in names if name.split(".")[-1] == entry.name)

    def _write_heading(self, entry: griffe.Object) -> str:
        """Anchors ignore case, so a class that is named like a function needs a longer heading."""
        names = [other.name for other in self._entries[self._homes[entry.path]]]
        return f"The class `{entry.name}`" if entry.is_class and entry.name.lower() in names else f"`{entry.name}`"

    def _link(self, entry: griffe.Object, page: str) -> str:
        home = self._homes[entry.path]
        anchor = self._write_heading(entry).replace("`", "").replace(" ", "-").lower()
        return f"[`{entry.name}`]({'' if home == page else f'{home}.md'}#{anchor})"

    def _find(self, name: griffe.ExprName) -> griffe.Object | None:
        """Find the object of our package that a name in an annotation stands for."""
        if not name.canonical_path.startswith("gmooar."):
            return None
        try:
            return resolve(self._package[name.canonical_path.removeprefix("gmooar.")])
        except (KeyError, griffe.AliasResolutionError):
            return None

    def _expand(self, annotation: griffe.Expr | str | None) -> tuple[str, list[griffe.Object]]:
        """Write out the type aliases in an annotation, and list the classes of our package that it then names."""
        if not isinstance(annotation, griffe.Expr):
            return str(annotation).strip("'"), []  # an alias may be a string, to put off its imports
        source, classes = "", []
        for part in annotation.iterate(flat=True):
            found = self._find(part) if isinstance(part, griffe.ExprName) else None
            if isinstance(found, griffe.Attribute) and is_type_alias(found):
                text, inner = self._expand(found.value)
                source = re.sub(r"(\w+\.)+$", "", source) + text  # without the name of the alias's module
                classes += inner
                continue
            source += part.name if isinstance(part, griffe.ExprName) else part
            if isinstance(found, griffe.Class):
                classes.append(found)
        return source, classes

    def _describe_type(self, annotation: griffe.Expr | str | None) -> str:
        """Format a type with links to its classes. A record that is on no page yet is added to the present one."""
        source, classes = self._expand(annotation)
        text = format_type(source)
        links = {}
        for entry in classes:
            if not re.search(rf"\b{entry.name}\b", text):
                continue
            if entry.path not in self._homes and is_record(entry) and entry.name not in INTERNAL_RECORDS:
                self._homes[entry.path] = self._page
                self._entries[self._page].append(entry)
            if entry.path in self._homes:
                links[entry.name] = self._link(entry, self._page)
        for pattern, wording in (("{}", "{}"), ("{} | None", "{} or None"), ("list[{}]", "a list of {}")):
            for name, link in links.items():
                if text == pattern.format(name):
                    return wording.format(link)
        return f"`{text}`" + (f", see {', '.join(links.values())}" if links else "")

    def _describe_call(self, name: str, function: griffe.Function, documented: griffe.Object) -> list[str]:
        """Describe a function from the docstring of `documented`, which for a constructor is its class."""
        blocks = [format_signature(name, function), *self._describe_docstring(documented, function)]
        text = documented.docstring.value if documented.docstring else ""
        for parameter in function.parameters:
            is_named = parameter.name not in ("self", "cls", "args", "kwargs")
            if is_named and not re.search(rf"`\**{parameter.name}`|\b{parameter.name}:", text):
                self.undescribed.append(f"{documented.path}({parameter.name})")
        return blocks

    def _describe_docstring(self, documented: griffe.Object, function: griffe.Function | None = None) -> Iterator[str]:
        if not documented.docstring:
            self.undescribed.append(documented.path)
            return
        options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
        sections = documented.docstring.parse("google", **options)
        returned = ""
        for section in sections:
            kind = section.kind.value
            if kind == "text":
                for paragraph in section.value.split("\n\n"):
                    yield paragraph if re.search(r"^(- |    )", paragraph, re.MULTILINE) else wrap(paragraph)
            elif kind == "admonition":
                yield f"**{section.title}**"
                is_code = section.title == "Example"
                yield f"```python\n{section.value.description}\n```" if is_code else wrap(section.value.description)
            elif kind in ("returns", "yields"):
                returned = section.value[0].description
            elif kind == "parameters" and function:  # users do not call the constructors that we leave out
                yield "**Arguments**"
                yield "\n".join(self._describe_argument(item, function) for item in section.value)
            elif kind == "attributes" and not is_record(documented):
                yield "**Attributes**"
                items = [item for item in section.value if item.name not in INTERNAL_MEMBERS]
                yield "\n".join(self._describe_argument(item, None) for item in items)
            elif kind not in ("raises", "warns", "attributes", "parameters"):
                raise ValueError(f"the docstring of {documented.path} has a section of the unknown kind {kind!r}")
        returned_type = self._describe_type(function.returns) if function else ""
        if returned or "](" in returned_type:
            yield wrap(f"**Returns** {returned_type}. {returned}")
        for section in sections:
            if section.kind.value in ("raises", "warns"):
                yield f"**{section.kind.value.title()}**"
                yield "\n".join(wrap(f"`{item.annotation}`: {item.description}", bullet=True) for item in section.value)

    def _describe_argument(self, item: griffe.DocstringParameter, function: griffe.Function | None) -> str:
        name, annotation = item.name.lstrip("*"), item.annotation
        if function and name in function.parameters:
            annotation = function.parameters[name].annotation
        kind = f" ({self._describe_type(annotation)})" if annotation and str(annotation) != "Any" else ""
        return wrap(f"`{item.name}`{kind}: {item.description}", bullet=True)

    def _describe_class(self, entry: griffe.Class) -> Iterator[str]:
        documented_bases = [base for base in entry.mro() if base.path in self._homes and not is_record(entry)]
        constructor = entry.all_members.get("__init__")
        has_arguments = entry.docstring and "Args:" in entry.docstring.value
        is_constructed = entry.path in self._exported or entry.path.startswith("gmooar.integrations.")
        if constructor and has_arguments and is_constructed and entry.name != "Model":
            yield from self._describe_call(self._name_import(entry), resolve(constructor), entry)
        else:
            yield from self._describe_docstring(entry)
        if documented_bases:
            yield f"It is a subclass of {self._link(documented_bases[0], self._page)}."

        described_elsewhere = {owner.path for base in documented_bases for owner in (base, *base.mro())}
        members = {}
        for owner in reversed([entry, *entry.mro()]):
            if owner.path not in described_elsewhere:
                members |= {name: member for name, member in owner.members.items() if is_listed(entry, member)}
        values = [member for member in members.values() if isinstance(member, griffe.Attribute)]
        if values:
            yield "**Fields**" if is_record(entry) else "**Properties**"
            yield "\n".join(self._describe_value(entry, value) for value in values)
        for method in members.values():
            if isinstance(method, griffe.Function):
                yield f"### `{entry.name}.{method.name}`"
                yield from self._describe_call(method.name, method, method)

    def _describe_value(self, entry: griffe.Class, value: griffe.Attribute) -> str:
        """Describe a record's field or an object's property, as an item of a list."""
        field = {} if "property" in value.labels else read_field(value)
        description = value.docstring.value if value.docstring else find_attribute_description(entry, value.name)
        if "description" in field:
            description = ast.literal_eval(field["description"])
        if not description and value.name not in ("kind", "type"):  # a tag's type is its only value
            self.undescribed.append(value.path)
        facts = [self._describe_type(value.annotation)]
        if is_record(entry) and value.labels == {"class-attribute"}:
            facts.append("a class variable")
        elif any(base.name == "StrictRecord" for base in entry.mro()):  # users write these, and only read the others
            if "default" not in field and "default_factory" not in field:
                facts.append("required")
            elif field.get("default", "None") != "None" and value.name not in ("kind", "type"):
                facts.append(f"default `{field['default']}`".replace("'", '"'))
        return wrap(f"`{value.name}` ({', '.join(facts)}){f': {description}' if description else ''}", bullet=True)


def is_type_alias(attribute: griffe.Attribute) -> bool:
    name = attribute.name.lstrip("_")
    return attribute.parent.is_module and name[0].isupper() and not name.isupper()


def is_listed(entry: griffe.Class, member: griffe.Object | griffe.Alias) -> bool:
    """Whether the page of the class `entry` lists one of its members."""
    if entry.name in ONLY_MEMBERS:
        return member.name in ONLY_MEMBERS[entry.name].split()
    if member.name.startswith("_") or member.is_alias:
        return False
    if is_record(entry):
        is_field = "instance-attribute" in member.labels and member.annotation and member.name != "recipe"
        return bool(is_field) or member.name in RECORD_METHODS.get(entry.name, "").split()
    return member.name not in INTERNAL_MEMBERS and (member.is_function or "property" in member.labels)


def find_attribute_description(entry: griffe.Class, name: str) -> str:
    for owner in (entry, *entry.mro()):
        sections = owner.docstring.parse("google", warnings=False) if owner.docstring else []
        for section in sections:
            if section.kind.value in ("attributes", "parameters"):
                for item in section.value:
                    if item.name == name:
                        return item.description
    return ""


def main() -> None:
    reference = Reference()
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.md"):
        stale.unlink()
    for name, text in reference.pages.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
    if reference.undescribed:
        sys.exit("These have no description:\n" + "\n".join(dict.fromkeys(reference.undescribed)))


if __name__ == "__main__":
    main()
