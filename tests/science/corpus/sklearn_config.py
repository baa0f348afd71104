"""Bootstrapped components of a table, which stays a table by scikit-learn's global setting."""

from sklearn import set_config
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from sklearn.utils import resample

import swimpool

set_config(transform_output="pandas")

flowers = load_iris(as_frame=True).data
scaler = StandardScaler().fit(flowers)


def components(seed):
    sample = scaler.transform(resample(flowers, random_state=seed))
    return PCA(2).fit_transform(sample).std().round(8).to_dict()


with swimpool.Pool() as pool:
    print(*pool.map(components, range(6)), sep="\n")
