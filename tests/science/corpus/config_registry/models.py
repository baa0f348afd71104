MODELS = {"linear": lambda x: x}


def register(function):
    MODELS[function.__name__] = function
    return function


def evaluate(name, x):
    return MODELS.get(name, MODELS["linear"])(x)
