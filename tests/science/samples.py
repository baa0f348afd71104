"""Values of scientific libraries: the code that makes `x`, and an expression that uses it.

`$` stands for a number, which changes the value's content.
"""

NUMBA = {
    "njit": ("G = $\n@nb.njit\ndef x(a, b=4): return a * G + b", "(x(2), x(2.5, 1))"),
    "options": ("@nb.njit(error_model='numpy', cache=CACHE)\ndef x(a): return $ / a", "x(0.0)"),
    "signature": ("@nb.njit('f4(f4)')\ndef x(a): return a / 7 * $", "x(1)"),
    "nested": (
        """
        TABLE = np.arange(5000.0) * $
        @nb.njit
        def inner(i): return TABLE[i]
        @nb.njit('f8(i8)')
        def x(i): return inner(i) if i < 2 else x(i - 1) + inner(i)
        """,
        "x(5)",
    ),
    "closure": ("def make(k): return nb.njit(lambda a: a * k)\nx = make($)", "x(3)"),
    "in_class": (
        """
        G = $
        class Model:
            @staticmethod
            @nb.njit('f8(f8)')
            def kernel(a): return a * G
        x = Model()
        """,
        "x.kernel(2.0)",
    ),
    "jitable": (
        """
        @nb.extending.register_jitable
        def deep(a): return a + $
        @nb.extending.register_jitable
        def helper(a): return deep(a)
        @nb.njit
        def x(a): return helper(a)
        """,
        "x(1)",
    ),
    "vectorize": ("@nb.vectorize\ndef x(a, b): return a * b + $", "x(np.arange(3), 2.0)"),
    "typed_vectorize": (
        "@nb.vectorize(['f4(f4, f4)'], identity=0)\ndef x(a, b): return a + b / 7 * $",
        "(x.reduce(np.ones(3, 'f4')), x.identity)",
    ),
    "guvectorize": (
        "@nb.guvectorize(['f8[:], f8[:]'], '(n)->()')\ndef x(a, out): out[0] = a.sum() * $",
        "x(np.ones((2, 3)))",
    ),
    "dynamic_guvectorize": (
        "@nb.guvectorize('(n)->(n)')\ndef x(a, out): out[:] = a * $",
        "x(np.ones(3), np.zeros(3))",
    ),
    "cfunc": ("@nb.cfunc('f8(f8)')\ndef x(a): return a * $", "x.ctypes(2.0)"),
    "callback": (
        """
        from scipy import LowLevelCallable, integrate
        @nb.cfunc('f8(f8)')
        def integrand(a): return a * $
        x = LowLevelCallable(integrand.ctypes)
        """,
        "integrate.quad(x, 0, 1)[0]",
    ),
    "jitclass": (
        """
        @nb.experimental.jitclass([('v', nb.float64)])
        class Vec:
            def __init__(self, v): self.v = v * $
            def grown(self): return Vec(self.v)
        x = Vec, Vec(1.0), nb.njit(lambda a: a.v)
        """,
        "(x[0](1.0).v, x[2](x[1].grown()), isinstance(x[1], Vec))",
    ),
    "linked": (
        """
        link = nb.deferred_type()
        @nb.experimental.jitclass([('v', nb.int64), ('next', nb.optional(link))])
        class x:
            def __init__(self, v, next): self.v, self.next = v * $, next
        link.define(x.class_type.instance_type)
        """,
        "x(1, x(2, None)).next.v",
    ),
    "typed_list": ("x = nb.typed.List([1.0, $])", "(list(x), nb.typeof(x))"),
    "typed_dict": (
        "x = nb.typed.Dict.empty(nb.int32, nb.float32[:])\nx[1] = np.ones($, 'f4')",
        "(dict(x), nb.typeof(x))",
    ),
    "types": ("x = nb.float64, nb.types.UniTuple(nb.int8[:, ::1], $)", "x"),
}

TORCH = {
    "tensor": ("x = torch.arange(6.0).reshape(2, 3).T * $", "(x, x.stride())"),
    "large": ("x = torch.arange(50_000) * $", "x.sum()"),
    "views": (
        "base = torch.arange(30_000.0).reshape(3, -1) * $\nx = base[:, 1], base[1], base",
        "(x[0].neg_().sum(), x[1][:3].clone(), x[2][:, 1].neg_().sum(), x[1].storage_offset())",
    ),
    "odd": (
        """
        z = torch.tensor([$j, 1])
        x = [z.conj(), z.conj().imag, z[:1].expand(3), torch.empty(0, 2), torch.tensor(True)]
        x += [torch.ones(2, dtype=torch.bfloat16), torch.empty(2, device='meta'), z.shape, z.dtype]
        """,
        "x",
    ),
    "grad": ("x = torch.ones(2, requires_grad=True)\n(x * $).sum().backward()", "(x, x.grad)"),
    "hook": (
        "x = torch.ones(2, requires_grad=True)\nx.register_hook(lambda g: g * $)",
        "torch.autograd.grad(x.sum(), x)",
    ),
    "sparse": (
        "e = torch.eye(2) * $\nx = e.to_sparse().requires_grad_(), e.to_sparse_csr()",
        "x",
    ),
    "quantized": ("x = torch.quantize_per_tensor(torch.ones(2) * $, 0.1, 0, torch.qint8)", "x"),
    "module": (
        """
        torch.manual_seed($)
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Sequential(torch.nn.Linear(99, 99), torch.nn.BatchNorm1d(99))
                self.memory = torch.nn.LSTM(99, 2)
            def forward(self, a): return self.memory(torch.relu(self.layers(a)))[0]
        x = Net().eval()
        """,
        "(x(torch.ones(1, 99)).tolist(), [type(p) for p in x.parameters()])",
    ),
    "optimizer": (
        """
        import copy
        w = torch.nn.Parameter(torch.ones(2) * $)
        adam = torch.optim.Adam([w])
        x = w, adam, torch.optim.lr_scheduler.StepLR(adam, 1), torch.optim.LBFGS([w])
        w.sum().backward(), adam.step()
        """,
        "(x[1].state[x[0]], x[2].optimizer is x[1], x[3]._params[0] is x[0])",
    ),
    "generator": (
        "x = torch.Generator().manual_seed($), torch.default_generator",
        "x[0].initial_seed()",
    ),
    "distribution": ("x = torch.distributions.Normal(0.0, $.0)", "x.log_prob(torch.ones(1))"),
    "functions": (
        "from torch.nn.functional import relu, gelu\nx = torch.sin, relu, gelu, torch.fft.fft, $",
        "[f(torch.ones(1)) for f in x[:-1]]",
    ),
}

JAX = {
    "array": ("x = jnp.arange(9000.0) * $, jnp.ones(2, 'bfloat16'), jnp.asarray(2.0)", "x"),
    "key": ("x = jax.random.key($), jax.random.PRNGKey(1)", "[jax.random.normal(k) for k in x]"),
    "jit": ("G = $\n@jax.jit\ndef x(a): return jnp.sin(a) * G", "x(1.0)"),
    "static": ("x = jax.jit(lambda a, n: jnp.ones(n) * a * $, static_argnames='n')", "x(1.0, n=2)"),
    "transformed": ("def f(a): return a**$\nx = jax.jit(jax.vmap(jax.grad(f)))", "x(jnp.ones(2))"),
    "hessian": ("def f(a): return a**$\nx = jax.hessian(jax.checkpoint(f))", "x(2.0)"),
    "custom_jvp": (
        """
        @jax.custom_jvp
        def x(a): return a
        @x.defjvp
        def slope(primals, tangents): return x(*primals), tangents[0] * $
        """,
        "jax.grad(x)(1.0)",
    ),
    "custom_vjp": (
        """
        @jax.custom_vjp
        def x(a): return a
        x.defvjp(lambda a: (x(a), None), lambda _, g: (g * $,))
        """,
        "jax.grad(x)(1.0)",
    ),
    "functions": (
        "x = jnp.sin, jax.nn.relu, jnp.add, jnp.float32, jax.nn.softmax, $",
        "(x[0](1.0), x[1](1.0), x[2](1, 2), x[3](1), x[4](jnp.ones(2)))",
    ),
    "pytree": (
        """
        import dataclasses
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class State:
            a: float
        @jax.tree_util.register_pytree_node_class
        class Pair:
            def __init__(self, b): self.b = b
            def tree_flatten(self): return (self.b,), None
            @classmethod
            def tree_unflatten(cls, _, parts): return cls(*parts)
        x = State($.0), Pair(1.0)
        """,
        "jax.tree.leaves(x)",
    ),
}

NUMBERS = {
    "names": (
        "from mpmath import mp, sqrt, pi, mpf, zeta, quad, zetazero, fp\nx = pi, sqrt, $",
        "(x[1](x[0]), mp.sqrt(2), zeta(mpf(3)), quad(sqrt, [0, 1]), zetazero(1), fp.pi)",
    ),
    "digits": (
        "with mpmath.workdps(60): x = mpmath.sqrt($), mpmath.mpc(1, 1) / 3",
        "(x[0]._mpf_, x[1]._mpc_)",
    ),
    "matrix": ("x = mpmath.matrix([[$, 1], [1, 7]]) / 3", "(mpmath.mp.LU_decomp(x), x * x)"),
    "interval": (
        "from mpmath import iv\nx = iv.mpf([1, $]), iv.pi, iv.matrix(2), iv.mpc(1, 2)",
        "x",
    ),
    "context": (
        "c = mpmath.mp.clone()\nc.dps = 20 * $\nx = c, c.mpf(1) / 3",
        "(x[0].sqrt(2), x[1] / 7)",
    ),
    "gmpy2": (
        "x = gmpy2.mpz($), gmpy2.mpq(1, 3), gmpy2.mpfr('0.1', 200), gmpy2.mpc('0.1+1j', (99, 80))",
        "x",
    ),
    "gmpy2_context": (
        "x = gmpy2.context(precision=50 * $), gmpy2.sqrt",
        "(x[0].sqrt(2), x[0].precision)",
    ),
    "decimal": ("x = decimal.Decimal('1.10') * $, decimal.Context(prec=5)", "x[1].sqrt(x[0])"),
}

SYMPY = {
    "expression": (
        "x = sp.sin(a) ** $ + sp.Rational(1, 3) * b",
        "(x.diff(a), x.is_real, x.subs(b, 1))",
    ),
    "float": ("x = sp.Float('0.1', 50) * $, sp.pi, sp.oo", "x"),
    "dummy": ("d = sp.Dummy('d')\nx = d * $ + sp.Dummy('d'), d", "x[0].diff(x[1])"),
    "undefined": (
        "f = sp.Function('f', real=True)\nx = f, f(a).diff(a) * $",
        "(x[1].subs(f(a), a), x[0](a).is_real, x[0] == f)",
    ),
    "subclass": (
        """
        class g(sp.Function):
            @classmethod
            def eval(cls, v):
                if v.is_zero: return sp.Integer($)
        x = g(a)
        """,
        "(x.subs(a, 0), x.is_real, x == g(a))",
    ),
    "lambdify": ("x = sp.lambdify((a, b), sp.sin(a) * $ + sp.gamma(b))", "x(1.0, 2.0)"),
    "dummified": (
        "x = sp.lambdify([sp.Function('f')(a), (a, b)], a * $ + b, cse=True)",
        "x(1, (2, 3))",
    ),
    "mpmath": ("x = sp.lambdify(a, sp.sqrt(a) * sp.pi * $, 'mpmath')", "x(2)"),
    "matrix": (
        "x = sp.Matrix([[a, $], [1, b]]), sp.ImmutableMatrix([1])",
        "(x[0].det(), x[0].inv())",
    ),
    "polynomial": ("x = sp.Poly(a**$ - 1, a)", "x.factor_list()"),
}

SCIPY = {
    "frozen": (
        "x = stats.gamma($), stats.poisson(2), stats.norm",
        "(x[0].mean(), x[1].cdf(1), x[2].ppf(0.3))",
    ),
    "multivariate": ("x = stats.multivariate_normal([0, $])", "x.pdf([0, 0])"),
    "new_style": ("x = stats.Normal(mu=$, sigma=1)", "(x.cdf(1), x.mean())"),
    "kde": ("x = stats.gaussian_kde(t * $)", "x(1.0)"),
    "splines": (
        """
        kinds = ip.CubicSpline, ip.interp1d, ip.UnivariateSpline, ip.make_interp_spline
        x = [kind(t, t**$) for kind in (*kinds, ip.PchipInterpolator)]
        """,
        "[f(1.5) for f in x]",
    ),
    "grid": ("x = ip.RegularGridInterpolator((t, t), np.outer(t, t) * $)", "x([1.5, 2])"),
    "scattered": (
        "x = ip.LinearNDInterpolator(p, t * $), ip.RBFInterpolator(p, t)",
        "[f(p[:2]) for f in x]",
    ),
    "sparse": (
        "x = [kind(p * $) for kind in (sparse.csr_array, sparse.coo_matrix, sparse.lil_array)]",
        "[(m.sum(), (m + m).nnz, m.tocsr().has_canonical_format, m.tocsr().max()) for m in x]",
    ),
    "trees": ("x = spatial.KDTree(p * $), spatial.cKDTree(p)", "[k.query([0, 0]) for k in x]"),
    "delaunay": ("x = spatial.Delaunay(p * $)", "(x.find_simplex([0.5, 0.5]), x.convex_hull)"),
    "rotation": ("x = spatial.transform.Rotation.from_euler('z', $)", "x.apply([1, 0, 0])"),
    "ufunc": ("from scipy.special import erf, gammaln\nx = erf, gammaln, $", "x[0](x[1](x[2]))"),
    "forest": (
        """
        from sklearn.ensemble import RandomForestRegressor
        x = RandomForestRegressor(3, random_state=$).fit(p, t)
        """,
        "x.predict(p)",
    ),
    "boosting": (
        """
        from sklearn.ensemble import GradientBoostingRegressor as G
        from sklearn.ensemble import HistGradientBoostingRegressor as H
        x = [G(n_estimators=2), H(max_iter=2)]
        x = [model.set_params(random_state=1).fit(p, t * $) for model in x]
        """,
        "[m.predict(p) for m in x]",
    ),
    "neighbours": (
        "from sklearn.neighbors import KNeighborsRegressor as K\nx = K(2).fit(p, t * $)",
        "x.predict(p)",
    ),
    "pipeline": (
        """
        from sklearn import pipeline, preprocessing, svm
        x = pipeline.make_pipeline(preprocessing.StandardScaler(), svm.SVR()).fit(p, t * $)
        """,
        "x.predict(p)",
    ),
}

TABLES = {
    "frame": (
        "x = pd.DataFrame({'a': [1, $], 'b': ['u', 'v'], 'c': pd.Categorical(['p', 'q'])})",
        "(x.groupby('b').a.sum(), x.loc[1], x.values, x.describe())",
    ),
    "series": (
        "x = pd.Series([1, $], pd.date_range('2020', periods=2, tz='UTC'), 'Int64')",
        "(x.resample('D').sum(), x['2020-01-02'])",
    ),
    "levels": ("x = pd.Series([1, $], pd.MultiIndex.from_product([['a'], [1, 2]]))", "x.unstack()"),
    "groups": ("x = pd.DataFrame({'a': [1, $], 'b': [1, 1]}).groupby('b')", "x.sum()"),
    "polars": (
        "x = pl.DataFrame({'a': [1, $], 'b': ['u', 'v']}, {'a': pl.Int8, 'b': pl.Categorical})",
        "(x.sort('a'), x['a'].sum())",
    ),
    "lazy": (
        "x = pl.LazyFrame({'a': [1, 2, 3]}).filter(pl.col('a') < $)",
        "(x.collect(), x.collect_schema())",
    ),
    "expression": ("x = (pl.col('a') * $).sum(), pl.col", "pl.DataFrame({'a': [1]}).select(x[0])"),
    "udf": (
        "G = $\ndef f(v): return v * G\nx = pl.col('a').map_elements(f, pl.Int64)",
        "pl.DataFrame({'a': [1]}).select(x)",
    ),
    "xarray": (
        "x = xr.Dataset({'v': ('t', [1.0, $])}, {'t': [10, 20]}, {'note': 'a'})",
        "(x.sel(t=20).v.item(), x.v.mean().item(), x.attrs)",
    ),
    "data_array": (
        "x = xr.DataArray([1, $], {'t': ['a', 'b']})",
        "(x.sel(t='b').item(), x.str, x.dims)[::2]",
    ),
}

ASTROPY = {
    "quantity": (
        "x = [1, $] * u.km / u.s, u.m, u.mag(u.Jy)",
        "(x[0].to('pc/Myr'), x[0].si, x[1] is u.m, x[1].find_equivalent_units() and 1)",
    ),
    "own_unit": ("x = u.def_unit('lap', 200 * $ * u.m)", "((1 * x).to(u.km), x.decompose())"),
    "own_base": (
        "sheep = u.def_unit('sheep')\nx = $ * sheep / u.m",
        "(x + 1 * sheep / u.km).value",
    ),
    "constant": ("from astropy.constants import G, c\nx = G, c, $", "(x[0].cgs, x[1] * 2)"),
    "table": (
        "from astropy.table import QTable\nx = QTable({'a': [1, $] * u.m, 'b': ['p', 'q']})",
        "(x['a'].sum(), x[0]['b'], str(x))",
    ),
    "coordinates": (
        "from astropy.coordinates import SkyCoord\nx = SkyCoord($ * u.deg, 5 * u.deg)",
        "(x.galactic.l.deg, x.ra, x.cartesian.x)",
    ),
    "cosmology": (
        "from astropy import cosmology as c\nx = c.FlatLambdaCDM(70, 0.$), c.Planck18",
        "[(c.luminosity_distance(1), c.age(0)) for c in x]",
    ),
    "time": (
        "from astropy.time import Time\nx = Time('2020-01-0$', scale='tt')",
        "(x.mjd, x.tai.iso)",
    ),
}

PINT = {
    "quantity": (
        "ureg = pint.UnitRegistry()\nx = $ * ureg.km",
        "(x + 1 * ureg.mm, x.to('nanoinch'))",
    ),
    "definitions": (
        """
        ureg = pint.UnitRegistry(system='cgs', autoconvert_offset_to_baseunit=True)
        ureg.define('lap = $00 * meter = lp')
        ureg.define('sheep = [flock]')
        ureg.formatter.default_format = '~P'
        Q = ureg.Quantity
        x = Q(1, 'kilolap/sheep'), ureg.lap
        """,
        "(str(x[0].to_base_units()), Q(1, x[1]) + Q('1 m'), Q(1, 'degC') * 2, type(x[0]) is Q)",
    ),
    "contexts": (
        """
        ureg = pint.UnitRegistry()
        own = pint.Context('own')
        own.add_transformation('[mass]', '[time]', lambda ureg, v, **_: v * ureg('$ s/kg'))
        ureg.add_context(own)
        ureg.enable_contexts('sp')
        x = 500 * ureg.nm
        """,
        "(x.to('THz'), ureg('1 kg').to('s', 'own'))",
    ),
    "application": ("x = pint.Quantity($, 'm')", "x + pint.Quantity(1, 'km')"),
    "nameless": ("x = pint.UnitRegistry().Quantity($, 'm')", "x.to('km')"),
}

FILES = {
    "hdf5": (
        """
        import h5py, os
        if not os.path.exists('$.h5'):
            with h5py.File('$.h5', 'w') as new: new['g/d'] = np.arange(3) * $
        file = h5py.File('$.h5')
        x = file, file['g'], file['g/d']
        """,
        "(list(x[0]), x[1]['d'][1], x[2][:])",
    ),
    "library": (
        """
        x = ctypes.CDLL('libm.so.6')
        x.pow.argtypes, x.pow.restype = [ctypes.c_double] * 2, ctypes.c_double
        x.pow.errcheck = lambda result, *_: result * $
        """,
        "(x.pow(2, 3), x.ilogb(ctypes.c_double(8)))",
    ),
    "function": (
        """
        x = ctypes.CDLL('libc.so.6').memcmp
        array = np.ctypeslib.ndpointer('u1', 1, ($,), 'C')
        x.argtypes = [array, ctypes.POINTER(ctypes.c_ubyte * 2), ctypes.c_size_t]
        """,
        "x(np.ones(2, 'u1'), (ctypes.c_ubyte * 2)(1, 1), 2)",
    ),
    "structure": (
        """
        class Point(ctypes.Structure):
            _fields_ = [('a', ctypes.c_int), ('b', ctypes.c_double * 2)]
        x = Point($, (1, 2)), (ctypes.c_int * 2)(1, 2), ctypes.c_double(1), ctypes.POINTER(Point)
        """,
        "(x[0].a, x[0].b[1], x[1][:], x[2], x[3](x[0])[0].a)",
    ),
    "callback": (
        "@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)\ndef x(a): return a * $",
        "x(2)",
    ),
}

SAMPLES = {
    "numba": ("import numba as nb, numpy as np\nCACHE = __name__ != '__main__'", NUMBA),
    "torch": ("import torch", TORCH),
    "jax": ("import jax, jax.numpy as jnp", JAX),
    "numbers": ("import decimal, gmpy2, mpmath", NUMBERS),
    "sympy": ("import sympy as sp\na, b = sp.Symbol('a'), sp.Symbol('b', positive=True)", SYMPY),
    "scipy": (
        """
        import numpy as np
        from scipy import interpolate as ip, sparse, spatial, stats
        t, p = np.arange(8.0), np.random.default_rng(1).random((8, 2))
        """,
        SCIPY,
    ),
    "tables": ("import pandas as pd, polars as pl, xarray as xr", TABLES),
    "astropy": ("import astropy.units as u", ASTROPY),
    "pint": ("import pint", PINT),
    "files": ("import ctypes, numpy as np", FILES),
}
