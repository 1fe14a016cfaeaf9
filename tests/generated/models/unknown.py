"""Layers that the plugin cannot know, with the habits that users' layers have.

Each is a function of the model and its input, which gives the output and its backprop.
"""

from thinc.api import Model

from .values import arrays_in, map_arrays, outline


def unknown_layer(name, arguments, calls):
    """`calls` is a Counter. It gets each call, with the outline of what the layer was given."""
    function = FUNCTIONS[name]

    def forward(model, X, is_train):
        calls[name, "training" if is_train else "predicting", outline(X)] += 1
        Y, backprop = function(model, X, *arguments)

        def counted_backprop(dY):
            calls[name, "backward", outline(dY)] += 1
            return backprop(dY)

        return Y, counted_backprop

    return Model(name, forward)


def _scaled(value, factor):
    return map_arrays(lambda array: array * factor, value)


def _scaled_in_place(value, factor):
    for array in arrays_in(value):
        array *= factor
    return value


def _map_pairs(function, value, others):
    remaining = iter(others)
    return map_arrays(lambda array: function(array, next(remaining)), value)


def identity(model, X):
    return X, lambda dY: dY


def scale(model, X):
    return _scaled(X, 0.75), lambda dY: _scaled(dY, 0.75)


def scale_input_in_place(model, X):
    return _scaled_in_place(X, -0.5), lambda dY: _scaled(dY, -0.5)


def scale_gradient_in_place(model, X):
    return _scaled(X, 1.5), lambda dY: _scaled_in_place(dY, 1.5)


def tanh_in_place(model, X):
    """Works in place both ways, and reads its output again in the backward pass."""
    for array in arrays_in(X):
        array[...] = model.ops.xp.tanh(array)

    def backprop(dY):
        for gradient, Y in zip(arrays_in(dY), arrays_in(X), strict=True):
            gradient *= 1 - Y * Y
        return dY

    return X, backprop


def sine(model, X):
    """Reads its input again in the backward pass."""
    xp = model.ops.xp
    return map_arrays(xp.sin, X), lambda dY: _map_pairs(lambda d, x: d * xp.cos(x), dY, arrays_in(X))


def reverse_columns(model, X):
    """Gives strided views of what it is given."""

    def reverse(value):
        return map_arrays(lambda array: array[..., ::-1], value)

    return reverse(X), reverse


def add_previous_row(model, X):
    """Shows whether the rows of padding and of other sequences are where thinc puts them."""

    def add_neighbour(shift):
        return lambda array: (
            array + 0.5 * model.ops.xp.roll(array, shift, axis=0) if len(array) else array + 0
        )

    return map_arrays(add_neighbour(1), X), lambda dY: map_arrays(add_neighbour(-1), dY)


def replace_first_item(model, Xs):
    """Changes the list that it is given, and none of the arrays."""

    def replace(items):
        items[0] = items[0] * 2
        return items

    return replace(Xs), replace


def astype(model, X, dtype):
    dtypes = [array.dtype for array in arrays_in(X)]
    Y = map_arrays(lambda array: array.astype(dtype), X)
    return Y, lambda dY: _map_pairs(lambda array, original: array.astype(original), dY, dtypes)


def take_first(model, items):
    return items[0], lambda dY: (dY, *map_arrays(model.ops.xp.zeros_like, items[1:]))


def upload_gradient(model, X):
    """Goes before `with_cpu`, which leaves its gradient on the host."""
    return X, lambda dY: map_arrays(model.ops.asarray, dY)


# These take any container, and keep the shapes and dtypes.
FOR_ANY_INPUT = (
    identity,
    scale,
    scale_input_in_place,
    scale_gradient_in_place,
    tanh_in_place,
    sine,
    reverse_columns,
    add_previous_row,
)
FUNCTIONS = {
    function.__name__: function
    for function in (*FOR_ANY_INPUT, replace_first_item, astype, take_first, upload_gradient)
}
