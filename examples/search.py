"""Tunes a support vector machine on handwritten digits. It needs scikit-learn."""

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import swimpool

images, digits = load_digits(return_X_y=True)
search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.0001, 0.001, 0.01]}, cv=3)

with swimpool.Pool() as pool, joblib.parallel_config(backend=pool.joblib()):
    search.fit(images, digits)

print(f"accuracy {search.best_score_:.3f} with {search.best_params_}")
