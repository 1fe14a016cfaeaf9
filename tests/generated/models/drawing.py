"""Draws a model whose layers fit each other, and an input for it."""

import random
from itertools import count
from typing import NamedTuple

from . import unknown
from .recipes import Recipe, describe
from .values import LAYOUTS, Form

# Few of each, since the emulator compiles a kernel for each. One width allows vector loads and one does not.
WIDTHS = (4, 6)
PIECES = (2, 3)
LENGTHS = ((3,), (1,), (2, 3), (4, 1, 2), (1, 1, 5, 2), (3, 0, 2), (0, 4), (2, 1, 0, 0))
ACTIVATED = (
    *("Relu", "Gelu", "Swish", "Dish", "HardSwish", "HardSwishMobilenet", "Mish", "Sigmoid"),
    *("ClippedLinear", "Mish", "HardSigmoid", "Relu", "HardTanh", "ReluK"),
)
# Each with its arguments.
ACTIVATIONS = (
    *(("sigmoid_activation",), ("Logistic",), ("softmax_activation",), ("LeakyReLU", 0.2), ("ELU", 0.7)),
    *(("Softplus", 2.0), ("HardShrink", 0.5), ("SoftShrink", 0.3), ("Threshold", 0.1, -1.0), ("Renorm", 1.5)),
)
# A layer is narrowed again when it gets wider than this.
WIDEST = 18


class Case(NamedTuple):
    recipe: Recipe
    form: Form
    lengths: tuple[int, ...]
    dtype: str
    input_layout: str
    gradient_layout: str  # One of LAYOUTS, or "the output itself".
    seed: int  # Of the weights and the data.

    def __str__(self):
        return (
            f"model: {describe(self.recipe)}\n"
            f"input: {self.dtype} {self.form}, lengths {self.lengths}, as {self.input_layout}; "
            f"gradient: {self.gradient_layout}"
        )


def draw_case(seed, attempt):
    rng = random.Random(f"model {seed} {attempt}")
    form = _draw_form(rng)
    recipe = Drawer(rng).model(form, size=rng.choice((1, 2, 3, 4, 6, 8, 12)))
    lengths = (0, 0) if rng.random() < 0.02 else rng.choice(LENGTHS)
    dtype = rng.choices(("float32", "float16", "float64"), (30, 1, 1))[0]
    layouts = rng.choice(LAYOUTS), rng.choice((*LAYOUTS, "the output itself"))
    return Case(recipe, form, lengths, dtype, *layouts, rng.getrandbits(32))


def _draw_form(rng):
    if rng.random() < 0.12:
        return Form(rng.choice(("matrix", "list", "list", "ragged")), rng.choice((0, 0, 2)), has_ids=True)
    kinds = {"matrix": 4, "list": 10, "ragged": 4, "padded": 1, "nested": 1, "tuple": 2}
    kind = rng.choices(list(kinds), kinds.values())[0]
    if kind != "tuple":
        return Form(kind, rng.choice(WIDTHS))
    items = [Form(kind, rng.choice(WIDTHS)) for kind in rng.choices(("matrix", "list", "ragged"), k=2)]
    return Form("tuple", items=tuple(items))


def leaf(name, *arguments):
    return Recipe(name, (), arguments)


def around(name, layer, *arguments):
    return Recipe(name, (layer,), arguments)


def chain(*layers):
    return layers[0] if len(layers) == 1 else Recipe("chain", layers)


class Place(NamedTuple):
    """Where a layer is to go."""

    form: Form  # Of its input.
    size: int  # Roughly how many layers it may have.
    keeps_rows: bool = False  # Whether the output must still have the input's sequences.
    is_cloned: bool = False
    is_on_cpu: bool = False


class Drawer:
    """Each method takes a `Place`, and gives a recipe and the form of its output."""

    def __init__(self, rng):
        self._rng, self._tags, self._weighted = rng, count(1), []

    def model(self, form, size):
        if form.has_ids:
            embedding, vectors = self.embedding(Place(form, 1))
            return chain(embedding, self.sequence(Place(vectors, size))[0])
        if form.kind == "list" and self._rng.random() < 0.05:
            # thinc joins the branches' lists of gradients, so no layer can come before this one.
            return self.tuplify(Place(form, size))[0]
        if form.kind == "nested" and self._rng.random() < 0.2:
            # The first version of `with_flatten` splits its gradient along the wrong axis, so it is alone.
            layer, output = self._inner(Place(form._replace(kind="list"), size))
            return around("with_flatten", chain(layer, self.reduce(Place(output, 1))[0]))
        return self.sequence(Place(form, size))[0]

    def sequence(self, place):
        layers, form, size = [], place.form, max(place.size, 1)
        while size:
            share = self._rng.randint(1, size)
            layer, form = self._any_layer(place._replace(form=form, size=share))
            layers.append(layer)
            if form.width > WIDEST:
                narrow = form._replace(width=self._rng.choice(WIDTHS))
                layers += self._adapters(place._replace(form=form), narrow)
                form = narrow
            size -= share
        return chain(*layers), form

    def _any_layer(self, place):
        weights = self._choices(place)
        return self._rng.choices(list(weights), weights.values())[0](place)

    def _choices(self, place):
        kind, may_pool = place.form.kind, not place.keeps_rows
        # Large places mostly get combinators, and the smallest get none that could nest for ever.
        small, large = (1, 0) if place.size == 1 else (0.2, 1)
        choices = {self.unknown: 4 * small, self.astype: 0.5 * small, self.passing: small}
        if kind in ("matrix", "list", "ragged"):
            # thinc cannot add up Ragged gradients, so such a model only goes forward.
            choices[self.concatenate] = large * (0.3 if kind == "ragged" else 2)
        if kind in ("matrix", "list", "ragged", "padded"):
            choices |= {self.residual: 2 * large, self.clone: large, self.sequence: large}
        if kind in ("list", "ragged", "padded"):
            choices |= {self.with_array: 8, self.with_other_container: 2 * large}
        if kind in ("list", "ragged"):
            choices |= {self.convert: 3 * small, self.reduce: 2 * may_pool}
        if kind == "matrix":
            choices |= {
                self.dense: 4 * small,
                self.block: 5 * small,
                self.norm: small,
                self.activation: 2 * small,
                self.window: small / 2,
            }
            choices |= {self.add: 2 * large, self.tuplify: large / 2, self.with_array: large / 2}
            choices[self.with_cpu] = large / 2 * (not place.is_cloned and not place.is_on_cpu)
        if kind == "list":
            choices |= {self.map_list: large, self.replace_first_item: small / 2}
            choices[self.list2array] = small * may_pool
        if kind == "ragged":
            choices |= {self.attention: 3, self.window: small / 2, self.group_norm: small / 2}
        if kind in ("list", "ragged", "padded"):
            choices[self.lstm] = (4 if kind == "padded" else 1) * (not place.is_on_cpu)
        if kind == "nested":
            choices |= {self.with_flatten: 12, self.map_list: 3}
        if kind == "tuple":
            choices |= {self.with_getitem: 12, self.take_first: 2}
        return choices

    def _inner(self, place, form=None, **changes):
        """A sequence inside a combinator, which keeps the kind of container and may change the width."""
        place = place._replace(form=form or place.form, size=place.size - 1, keeps_rows=True, **changes)
        layer, output = self.sequence(place)
        while output.kind == "tuple":
            layer, output = chain(layer, leaf("take_first")), output.items[0]
        target = place.form._replace(width=output.width)
        return chain(layer, *self._adapters(place._replace(form=output), target)), target

    def _inner_of_same_width(self, place, **changes):
        layer, output = self._inner(place, **changes)
        return chain(layer, *self._adapters(place._replace(form=output, **changes), place.form))

    def _adapters(self, place, target):
        form, layers = place.form, []
        if form.kind != target.kind:
            layers.append(self.convert(place)[0])
        if form.width != target.width:
            linear = self._weighted_layer(place, "Linear", target.width, form.width)
            if target.kind != "matrix":
                linear = around("with_array2d" if target.kind == "padded" else "with_array", linear)
            layers.append(around("with_flatten_v2", linear) if target.kind == "nested" else linear)
        return layers

    def _weighted_layer(self, place, name, *arguments):
        """A new layer, an earlier one again, or a new one with an earlier one's arrays."""
        alike = [layer for layer in self._weighted if (layer.name, layer.arguments) == (name, arguments)]
        if alike and not place.is_on_cpu and self._rng.random() < 0.5:
            return self._rng.choice(alike)._replace(is_tied=self._rng.random() < 0.5)
        layer = Recipe(name, (), arguments, next(self._tags))
        if not place.is_on_cpu:
            self._weighted.append(layer)
        return layer

    def embedding(self, place):
        """For ids, whose width is their number of columns, or 0 for a vector of them."""
        form, width = place.form, self._rng.choice(WIDTHS)

        def table():
            column = self._rng.randrange(form.width) if form.width else None
            return self._weighted_layer(place, self._rng.choice(("Embed", "HashEmbed")), width, column)

        joiner = self._rng.choice((None, None, "add", "concatenate"))
        layer = Recipe(joiner, (table(), table())) if joiner else table()
        vectors = Form(form.kind, 2 * width if joiner == "concatenate" else width)
        if form.kind == "matrix":
            return layer, vectors
        layer = around("with_array", layer, self._rng.choice((0, 0, 1)))
        if form.kind == "list" and self._rng.random() < 0.4:
            return chain(leaf("list2ragged"), layer), vectors._replace(kind="ragged")
        return layer, vectors

    def unknown(self, place):
        return leaf(self._rng.choice(unknown.FOR_ANY_INPUT).__name__), place.form

    def astype(self, place):
        return leaf("astype", self._rng.choice(("float16", "float64", "float32"))), place.form

    def replace_first_item(self, place):
        return leaf("replace_first_item"), place.form

    def take_first(self, place):
        return leaf("take_first"), place.form.items[0]

    def passing(self, place):
        """Dropout never drops, since the fused form draws other masks."""
        return self._rng.choice((leaf("noop"), leaf("Dropout", 0.0), leaf("disabled_dropout"))), place.form

    def dense(self, place, names=("Linear", "Linear", "Maxout", "MultiSoftmax", "Softmax_v2", "any", "any")):
        name, width = self._rng.choice(names), self._rng.choice(WIDTHS)
        if name == "any":
            # Each activation is a kernel to compile for each width.
            name = self._rng.choice(ACTIVATED)
            width = WIDTHS[ACTIVATED.index(name) % len(WIDTHS)]
        arguments = ((1, width - 1) if name == "MultiSoftmax" else width), place.form.width
        if name == "Maxout":
            arguments += (self._rng.choice(PIECES),)
        if name == "Softmax_v2":
            arguments += self._rng.choice(((True, 1.0), (False, 1.0), (True, 2.0)))
        layer = self._weighted_layer(place, name, *arguments)
        if name == "Linear" and self._rng.random() < 0.1:
            layer = around("resizable", layer)
        return layer, Form("matrix", width)

    def activation(self, place):
        if self._rng.random() < 0.2:
            return self._weighted_layer(place, "PReLU", place.form.width), place.form
        return leaf(*self._rng.choice(ACTIVATIONS)), place.form

    def group_norm(self, place):
        return self._weighted_layer(place, "GroupNorm", 1, place.form.width), place.form

    def lstm(self, place):
        width, is_both_ways, depth = map(self._rng.choice, (WIDTHS, (False, True), (1, 2)))
        layer = self._weighted_layer(place, "LSTM", width, place.form.width, is_both_ways, depth)
        if place.form.kind != "padded":
            layer = around("with_padded", chain(layer, self.passing(place)[0]))
        return layer, place.form._replace(width=width)

    def norm(self, place):
        if self._rng.random() < 0.2:
            return self.group_norm(place)
        return self._weighted_layer(place, "LayerNorm", place.form.width), place.form

    def window(self, place):
        return leaf("expand_window", 1), place.form._replace(width=3 * place.form.width)

    def block(self, place):
        """Some of the layers that are fused into one step when they come in this order."""

        def dense(place):
            return self.dense(place, ("Maxout", "Maxout", "any", "any", "Linear"))

        layers, form = [], place.form
        chances = {self.window: 0.5, dense: 1, self.activation: 0.1, self.norm: 0.7, self.passing: 0.4}
        for draw, chance in chances.items():
            if self._rng.random() < chance:
                layer, form = draw(place._replace(form=form))
                layers.append(layer)
        has_residual = form == place.form and self._rng.random() < 0.6
        return around("residual", chain(*layers)) if has_residual else chain(*layers), form

    def convert(self, place):
        name, kind = ("list2ragged", "ragged") if place.form.kind == "list" else ("ragged2list", "list")
        return leaf(name), place.form._replace(kind=kind)

    def list2array(self, place):
        return leaf("list2array"), Form("matrix", place.form.width)

    def reduce(self, place):
        layer = leaf("reduce_" + self._rng.choice(("sum", "mean", "max", "max", "first", "last")))
        layers = [layer] if place.form.kind == "ragged" else [leaf("list2ragged"), layer]
        return chain(*layers), Form("matrix", place.form.width)

    def attention(self, place):
        # A copy of the second version loses the reference to its key transform.
        if place.size == 1 or place.is_cloned:
            return leaf("ParametricAttention", place.form.width), place.form
        keys = self._inner_of_same_width(place._replace(form=Form("matrix", place.form.width)))
        return around("ParametricAttention_v2", keys, place.form.width), place.form

    def residual(self, place):
        return around("residual", self._inner_of_same_width(place)), place.form

    def clone(self, place):
        return around("clone", self._inner_of_same_width(place, is_cloned=True), 2), place.form

    def _branches(self, place):
        n_branches = self._rng.choice((2, 2, 3))
        return [place._replace(size=place.size // n_branches + 1)] * n_branches

    def add(self, place):
        return Recipe("add", tuple(map(self._inner_of_same_width, self._branches(place)))), place.form

    def concatenate(self, place):
        layers, forms = zip(*map(self._inner, self._branches(place)), strict=True)
        form = forms[0]._replace(width=sum(form.width for form in forms))
        # The branches may all end in another container.
        while form.kind != "matrix" and self._rng.random() < 0.4:
            draw = self.convert if place.keeps_rows or self._rng.random() < 0.5 else self.reduce
            endings = [draw(place._replace(form=form)) for _ in layers]
            layers = tuple(chain(layer, end) for layer, (end, _) in zip(layers, endings, strict=True))
            form = endings[0][1]
        return Recipe("concatenate", layers), form

    def tuplify(self, place):
        layers, forms = zip(*map(self._inner, self._branches(place)), strict=True)
        return Recipe("tuplify", layers), Form("tuple", items=forms)

    def with_array(self, place):
        if place.form.kind == "padded" and self._rng.random() < 0.3:
            # Here the layer gets three dimensions.
            return around("with_array", self.unknown(place)[0]), place.form
        layer, output = self._inner(place, Form("matrix", place.form.width))
        name = "with_array2d" if place.form.kind == "padded" or self._rng.random() < 0.1 else "with_array"
        return around(name, layer, self._rng.choice((0, 0, 1, 2))), place.form._replace(width=output.width)

    def with_other_container(self, place):
        kind = self._rng.choice(("list", "ragged", "padded"))
        layer, output = self._inner(place, place.form._replace(kind=kind))
        return around(f"with_{kind}", layer), place.form._replace(width=output.width)

    def map_list(self, place):
        kind = "list" if place.form.kind == "nested" else "matrix"
        layer, output = self._inner(place, place.form._replace(kind=kind))
        return around("map_list", layer), place.form._replace(width=output.width)

    def with_flatten(self, place):
        layer, output = self._inner(place, place.form._replace(kind="list"))
        return around("with_flatten_v2", layer), place.form._replace(width=output.width)

    def with_getitem(self, place):
        items = list(place.form.items)
        index = self._rng.randrange(len(items))
        layer, items[index] = self.sequence(place._replace(form=items[index], size=place.size - 1))
        return around("with_getitem", layer, index), Form("tuple", items=tuple(items))

    def with_cpu(self, place):
        layer, output = self._inner(place, is_on_cpu=True)
        return chain(leaf("upload_gradient"), around("with_cpu", layer)), output
