"""A grid search over a pipeline whose own step picks columns by name and reads a setting."""

import joblib
import numpy as np
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import swimpool

sklearn.set_config(transform_output="pandas")
np.seterr(invalid="ignore")


class LogOf(TransformerMixin, BaseEstimator):
    def __init__(self, column="bmi"):
        self.column = column

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X.assign(log=np.nan_to_num(np.log(X[self.column].to_numpy())))


X, y = load_diabetes(return_X_y=True, as_frame=True)
search = GridSearchCV(
    make_pipeline(StandardScaler(), LogOf(), Ridge()),
    {"logof__column": ["bmi", "bp"], "ridge__alpha": [1, 100]},
    cv=KFold(3, shuffle=True, random_state=0),
    error_score="raise",
)
with swimpool.Pool() as pool, joblib.parallel_config(backend=pool.joblib()):
    search.fit(X, y)
print(search.best_params_, search.cv_results_["mean_test_score"])
