DIMENSIONS = 3


def sites(side):
    return side**DIMENSIONS
